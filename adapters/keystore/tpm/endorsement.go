package tpm

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// ekTimeoutFactor extends the timeout, since the TPM may have to generate an RSA key.
const ekTimeoutFactor = 8

// endorsement is one of a chip's endorsement keys.
type endorsement struct {
	public crypto.PublicKey
	// chain is its certificate and any intermediates. It is empty if the key has no certificate.
	chain []*x509.Certificate
	saved savedObject
}

// endorsementSearch finds the endorsement keys by which a chip can prove itself.
type endorsementSearch struct {
	config
	timeout time.Duration
	ports.EKChoice
	// skipped says why certificates were passed over.
	skipped []string
}

// all yields the key that the Hub knows, if this chip has it. Otherwise it yields the supplied certificate's key, or
// each stored certificate's, or else one key without a certificate. A key is derived only when its turn comes.
func (s *endorsementSearch) all(ctx context.Context) iter.Seq2[*endorsement, error] {
	return func(yield func(*endorsement, error) bool) {
		stored, err := use(ctx, s.config, s.timeout, chip.certificates)
		if err != nil {
			yield(nil, err)
			return
		}
		s.skipped = stored.skipped
		if ek, err := s.chosen(ctx, stored); ek != nil || err != nil {
			yield(ek, err)
			return
		}
		found := false
		for _, cert := range stored.leaves {
			ek, err := s.certified(ctx, append([]*x509.Certificate{cert}, stored.intermediates...))
			if ek == nil && err == nil {
				s.skipped = append(s.skipped, fmt.Sprintf("the certificate for %s is not for a key of this TPM", attest.ChipOf(cert.PublicKey)))
				continue
			}
			if found = true; !yield(ek, err) || err != nil {
				return
			}
		}
		if found {
			return
		}
		ek, err := s.find(ctx, attest.Chip{}, anyKind)
		if ek == nil && err == nil {
			err = fault.KeyStore.Errorf("the TPM cannot make an endorsement key, so it cannot be attested").Hint("use a token made without --require-tpm")
		}
		yield(ek, err)
	}
}

// chosen returns the key that EKChoice names, or nil if it names none of this chip's.
func (s *endorsementSearch) chosen(ctx context.Context, stored storedCertificates) (*endorsement, error) {
	if !s.Known.IsZero() {
		i := slices.IndexFunc(stored.leaves, func(cert *x509.Certificate) bool { return attest.ChipOf(cert.PublicKey) == s.Known })
		if i < 0 {
			return s.find(ctx, s.Known, anyKind)
		}
		return s.certified(ctx, stored.leaves[i:i+1])
	}
	if len(s.Supplied) == 0 {
		return nil, nil
	}
	// A file may hold a chain in any order, and the certificates of several keys or chips.
	issuers := slices.DeleteFunc(slices.Clone(s.Supplied), func(cert *x509.Certificate) bool { return !cert.IsCA })
	for _, cert := range s.Supplied {
		if cert.IsCA {
			continue
		}
		if ek, err := s.certified(ctx, slices.Concat([]*x509.Certificate{cert}, issuers, stored.intermediates)); ek != nil || err != nil {
			return ek, err
		}
	}
	return nil, fault.Usage.Errorf("--ek-cert holds no certificate for an endorsement key of the TPM at %s", s.device).
		Hint("get this chip's own from its manufacturer, as `tpm2_getekcertificate` does")
}

// certified returns the key of a chain's first certificate, or nil if the chip lacks it.
func (s *endorsementSearch) certified(ctx context.Context, chain []*x509.Certificate) (ek *endorsement, err error) {
	public := chain[0].PublicKey
	if kind, unusable := attest.KindOf(public); unusable == nil {
		ek, err = s.find(ctx, attest.ChipOf(public), kind)
	}
	if errors.Is(err, errEndorsementPassword) {
		ek, err = &endorsement{public: public}, nil // its hash can still be shown
	}
	if ek != nil {
		ek.chain = chain[:min(len(chain), attest.MaxCertificates)]
	}
	return ek, err
}

// find returns nil if the chip has no such key.
func (s *endorsementSearch) find(ctx context.Context, wanted attest.Chip, kind attest.EKKind) (*endorsement, error) {
	return use(ctx, s.config, ekTimeoutFactor*s.timeout, func(tpm chip) (*endorsement, error) {
		ek := new(endorsement)
		loaded, err := ek.saved.load(tpm, func() (object, error) { return tpm.endorsementKey(wanted, kind) })
		switch {
		case errors.Is(err, errNoSuchEK):
			return nil, nil
		case errors.Is(err, tpm2.TPMRCBadAuth):
			return nil, errEndorsementPassword
		case err != nil:
			return nil, err
		}
		ek.public, err = tpm2.Pub(loaded.public)
		return ek, err
	})
}

var errEndorsementPassword = fault.KeyStore.Errorf("the TPM has an endorsement password, so it cannot be attested").
	Hint("remove it with `tpm2_changeauth -c e -p PASSWORD`")

// first returns the key that identifies the chip.
func (s *endorsementSearch) first(ctx context.Context) (ek *endorsement, err error) {
	for ek, err = range s.all(ctx) {
		break
	}
	return ek, err
}
