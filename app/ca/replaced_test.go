package ca_test

import (
	"context"
	"crypto/x509"
	"slices"
	"testing"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func TestAReplacedPreparedKeyLeavesNoFileOnAnyHub(t *testing.T) {
	h, ctx := withWorkloads(t), t.Context()
	peer := h.second()
	for purpose, prepare := range map[ca.Purpose]func() error{
		ca.ForCA:         func() error { return h.PrepareCA(ctx, node, pki.EncodeCertificates(h.NextCA()...), nil) },
		ca.ForSigner:     func() error { return h.PrepareSigner(ctx, node, "", nil) },
		ca.ForWorkloadCA: func() error { return h.PrepareKey(ctx, node, ca.ForWorkloadCA, ca.NextKey{}) },
		ca.ForTokens:     func() error { return h.PrepareKey(ctx, node, ca.ForTokens, ca.NextKey{}) },
	} {
		before := len(rig.Must(h.Ring.Held()))
		for range 2 {
			ok(t, prepare())
			h.CopyKeys(peer.Hub)
			peer.jump(0)
		}
		own, copies := rig.Must(h.Ring.Held()), rig.Must(peer.Ring.Held())
		if len(own) != before+1 || !slices.Equal(own, copies) {
			t.Errorf("%s: from %d key files to %d, and %d on the other Hub", purpose, before, len(own), len(copies))
		}
	}
	ok(t, h.Restart())
	h.wantSoundKeys()
}

func TestAKeyThatIsPreparedAgainOrAwaitsItsCertificateStays(t *testing.T) {
	h, ctx := newHub(t), t.Context()
	awaited, first := h.NextCA(), h.NextCA()
	root := pki.Issuer{Chain: first[1:], Key: rig.Must(pki.ParsePrivateKey(h.RootKey))}
	for _, chain := range [][]*x509.Certificate{first, rig.Must(root.IssueCA(first.CA().PublicKey, h.Now())), awaited} {
		ok(t, h.PrepareCA(ctx, node, pki.EncodeCertificates(chain...), nil))
		rig.Must(h.Ring.Load(pki.KeyFingerprint(chain[0].PublicKey)))
	}
	h.NoteBackup()
	ok(t, h.SwitchCA(ctx, node))
	ok(t, h.Restart())
}

func TestAPreparedKeyThatAFailoverLostStays(t *testing.T) {
	h, ctx := newHub(t), t.Context()
	lagging := rig.Must(h.Store.Document(ctx, "authority"))
	next := h.NextCA()
	ok(t, h.PrepareCA(ctx, node, pki.EncodeCertificates(next...), nil))
	store := &standby{Store: h.Store, authority: lagging}
	hub := rig.Must(ca.Open(ctx, ca.Config{Store: store, Keys: h.Keys, Ring: h.Ring, Now: h.Now, PKIURL: func(string) string { return "" }}))
	store.promoted = true
	ok(t, hub.Refresh(ctx))
	rig.Must(h.Ring.Load(pki.KeyFingerprint(next.CA().PublicKey)))
}

// standby has an earlier authority document, once it is promoted.
type standby struct {
	ca.Store
	authority ports.Document
	promoted  bool
}

func (s *standby) Document(ctx context.Context, name ports.DocumentName) (ports.Document, error) {
	if s.promoted && name == "authority" {
		return s.authority, nil
	}
	return s.Store.Document(ctx, name)
}
