package succession

import (
	"crypto"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

// scene is a real Hub with one host. Its database is edited to list successions that no command
// would publish, so a host that took one could really move.
type scene struct {
	t    *testing.T
	hub  *programs.Hub
	host *programs.Scout
	// line is the host's way to the enrollment port.
	line *relay.Relay
}

func newScene(t *testing.T) scene {
	t.Parallel()
	hub := programs.NewHub(t).Init()
	line := relay.New(t, hub.EnrollAddr)
	hub.Serve("--public-url", "https://"+line.Addr)
	return scene{t, hub, enrolled(t, hub.Invite(), "host"), line}
}

// publish edits the Hub's successions, and waits until it serves them.
func (s scene) publish(edit func(listed []policy.Succession) []policy.Succession) {
	store := rig.Must(sqlstore.Open(s.t.Context(), filepath.Join(s.hub.Dir, "hub.db")))
	defer store.Close()
	type fields map[string]json.RawMessage
	doc := rig.Must(state.Open(s.t.Context(), store, "authority", func() fields { return nil }))
	rig.Check(doc.Update(s.t.Context(), func(record *fields) (_ []audit.Event, err error) {
		var listed []policy.Succession
		rig.Check(json.Unmarshal((*record)["successions"], &listed))
		(*record)["successions"], err = json.Marshal(edit(listed))
		return nil, err
	}))
	authorityOf(s.hub) // it reads the database first
}

func (s scene) add(succession policy.Succession) {
	s.publish(func(listed []policy.Succession) []policy.Succession { return append(listed, succession) })
}

func (s scene) keyOf(h holder) crypto.Signer {
	return rig.Must(pki.ParsePrivateKey([]byte(read(filepath.Join(s.hub.Dir, h.KeyFile)))))
}

// runAWhile runs the host through several whole visits to the Hub, and returns its status by then.
// With no broker to reach, it keeps asking the enrollment port what has changed.
func (s scene) runAWhile() programs.Status {
	s.t.Helper()
	enough := s.line.Accepted() + 4
	s.host.Run("--nats-url", "tls://"+rig.FreeAddr(s.t))
	rig.Eventually(s.t, "the host to visit the Hub", func() bool { return s.line.Accepted() >= enough })
	status := s.host.Status()
	s.host.Stop().OK()
	return status
}

// wantRefused has the host, and a new one with the same pins, meet the Hub.
func (s scene) wantRefused(invitation programs.Invitation, why string) {
	s.t.Helper()
	defer watchFiles(s.t, s.host)()
	s.host.Do("rotate").Fails(fault.Trust, why)
	if warnings := rig.Must(json.Marshal(s.runAWhile().Warnings)); !strings.Contains(string(warnings), why) {
		s.t.Errorf("the running host warns of %s, and not that %q", warnings, why)
	}
	fresh := programs.NewScout(s.t)
	rig.Check(os.Mkdir(fresh.Dir, 0o700))
	defer watchFiles(s.t, fresh)()
	fresh.Enroll(invitation).Fails(fault.Trust, why)
}

// wantIgnored has the host stay as it is, and still rotate.
func (s scene) wantIgnored() {
	s.t.Helper()
	before, unchanged := pinsOf(s.host), watchFiles(s.t, s.host)
	s.runAWhile()
	unchanged()
	s.host.Do("rotate").OK()
	if after := pinsOf(s.host); after != before {
		s.t.Errorf("the host moved from %v to %v", before, after)
	}
}

func succeedCA(old, next holder, signer crypto.Signer) policy.Succession {
	return rig.Must(policy.NewCASuccession(rig.Must(pki.ParseFingerprint(old.Fingerprint)), rig.Must(pki.ParseFingerprint(next.Fingerprint)), signer))
}

func TestAnotherDeploymentAtTheHubsAddressIsRefused(t *testing.T) {
	s := newScene(t)
	s.line.SetTarget(programs.StartHub(t).EnrollAddr)
	s.wantRefused(s.hub.Invite(), "no CA in its chain matches the pin")
}

func TestACAUnderTheSameRootAndSignerIsRefusedWithoutASuccession(t *testing.T) {
	s := newScene(t)
	invitation := s.hub.Invite()
	switchCA(s.hub)
	s.publish(func([]policy.Succession) []policy.Succession { return nil })
	s.wantIgnored() // while the former CA is served

	s.hub.Do("ca", "retire", "--force").OK()
	s.wantRefused(invitation, "no CA in its chain matches the pin")
}

func TestOnlyThePinnedSignerMovesAHost(t *testing.T) {
	s := newScene(t)
	switchTo(s.hub, "signer")
	s.host.Do("rotate").OK()
	s.hub.Do("ca", "prepare", "--root-key", rootKey(s.hub)).OK()
	status, stranger := authorityOf(s.hub), forge.Key(t)
	current, prepared, replaced, pinned := status.CAs[0], status.CAs[1], s.keyOf(status.Signers[0]), s.keyOf(status.Signers[1])

	for _, signer := range []crypto.Signer{stranger, replaced, s.keyOf(current)} {
		s.add(succeedCA(current, prepared, signer))
		s.add(rig.Must(policy.NewSignerSuccession(forge.Key(t).Public(), signer)))
	}
	s.wantIgnored()

	s.add(succeedCA(current, prepared, pinned))
	awaitMoved(t, s.host.Run(), pins{prepared.Fingerprint, status.Signer})
}

func TestASuccessionBackToAFormerCAIsRefused(t *testing.T) {
	s := newScene(t)
	switchCA(s.hub)
	s.host.Do("rotate").OK()
	status := authorityOf(s.hub)
	back := succeedCA(status.CAs[1], status.CAs[0], s.keyOf(status.Signers[0]))
	s.add(back)
	s.wantRefused(s.hub.Invite(), "leads back to the replaced ca "+status.CAs[0].Fingerprint)

	// The host remembers where it came from, even if the Hub no longer says.
	s.publish(func([]policy.Succession) []policy.Succession { return []policy.Succession{back} })
	defer watchFiles(t, s.host)()
	s.host.Do("rotate").Fails(fault.Trust, "leads back")
}

func TestASuccessionBackToAFormerSignerIsRefused(t *testing.T) {
	s := newScene(t)
	switchTo(s.hub, "signer")
	s.host.Do("rotate").OK()
	signers := authorityOf(s.hub).Signers
	s.add(rig.Must(policy.NewSignerSuccession(s.keyOf(signers[0]).Public(), s.keyOf(signers[1]))))
	s.wantRefused(s.hub.Invite(), "leads back to the replaced signer "+signers[0].Fingerprint)
}
