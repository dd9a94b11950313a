package succession

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

// site is a Hub that is not made yet, with a token and a company's PKI at hand.
type site struct {
	company
	hub   *programs.Hub
	token *softhsm.Token
}

func newSite(t *testing.T) site {
	s := site{newCompany(t, 3650), programs.NewHub(t), softhsm.New(t)}
	s.hub.Env = []string{s.token.Env()}
	return s
}

func (s site) store() string { return string(s.token.Store()) }

// inToken puts a key file's key into the token, and returns its URI.
func (s site) inToken(key, label string) string {
	programs.Command{Env: s.hub.Env, Args: []string{
		"softhsm2-util", "--import", key, "--token", s.token.Label, "--pin", softhsm.PIN, "--label", label, "--id", hex.EncodeToString([]byte(label)),
	}}.Run(s.t).OK()
	return string(s.token.Ref("object=" + label))
}

func (s site) signedRequest(csrFlags ...string) []string {
	request := tempFile(s.t, s.hub.Do(append([]string{"ca", "csr"}, csrFlags...)...).OK().Stdout)
	return []string{"--ca-cert", s.sign(request, 1000, fitCA)}
}

func TestEveryKindOfCAAndSignerTakesOver(t *testing.T) {
	t.Parallel()
	const inFiles, inToken = "-----BEGIN PRIVATE KEY-----", "pkcs11:"
	// Each case makes the deployment, and returns the flags for `ca prepare` and `signer prepare`.
	for name, c := range map[string]struct {
		keyFilesStart string
		begin         func(s site) (ca, signer []string)
	}{
		"generated in files": {inFiles, func(s site) (ca, signer []string) {
			return []string{"--root-key", rootKey(s.hub.Init().Serve())}, nil
		}},
		"generated in the token that has the old keys": {inToken, func(s site) (ca, signer []string) {
			s.hub.Init("--ca-key-store", s.store(), "--signer-key-store", s.store()).Serve()
			return []string{"--root-key", rootKey(s.hub)}, nil
		}},
		"generated in a token after files": {inToken, func(s site) (ca, signer []string) {
			s.hub.Init().Serve()
			return []string{"--root-key", rootKey(s.hub), "--ca-key-store", s.store()}, []string{"--signer-key-store", s.store()}
		}},
		"generated under a supplied root in a token": {inFiles, func(s site) (ca, signer []string) {
			s.hub.Init(s.supply(p256, 1000)...).Serve()
			return []string{"--root-key", s.inToken(s.rootKey, "root")}, nil
		}},
		"supplied in files": {inFiles, func(s site) (ca, signer []string) {
			s.hub.Init().Serve()
			return s.supply(rsa, 1000), []string{"--signer-key", s.key(p384)}
		}},
		"supplied in a token": {inToken, func(s site) (ca, signer []string) {
			first, next := s.supply(p256, 1000), s.supply(rsa, 1000)
			first[3], next[3] = s.inToken(first[3], "first"), s.inToken(next[3], "next")
			s.hub.Init(first...).Serve()
			return next, []string{"--signer-key", s.inToken(s.key(p384), "signer")}
		}},
		"requested in a file": {inFiles, func(s site) (ca, signer []string) {
			s.hub.Init(s.signedRequest()...).Serve()
			return s.signedRequest(), nil
		}},
		"requested in a token": {inToken, func(s site) (ca, signer []string) {
			s.hub.Init(append(s.signedRequest("--ca-key-store", s.store()), "--signer-key-store", s.store())...).Serve()
			return s.signedRequest("--ca-key-store", s.store()), nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t)
			hub := s.hub
			ca, signer := c.begin(s)
			first := hub.Invite("--uses", "2")
			running, off := enrolled(t, first, "running").Run(), enrolled(t, first, "off")
			ping(hub, "running")

			switchTo(hub, "ca", ca...)
			next := switchTo(hub, "signer", signer...)
			if next.CA == first.CA || next.Signer == first.Signer {
				t.Fatalf("the pins are still %v", next)
			}
			awaitMoved(t, running, next)
			awaitMoved(t, off.Run(), next)
			awaitVacated(t, hub)
			status := programs.JSON[authority](hub.Do("ca", "retire", "--json"))
			for _, line := range [][]holder{status.CAs, status.Signers} {
				if !strings.HasPrefix(read(filepath.Join(hub.Dir, line[1].KeyFile)), c.keyFilesStart) {
					t.Errorf("%s does not start with %s", line[1].KeyFile, c.keyFilesStart)
				}
				rig.Check(os.Remove(filepath.Join(hub.Dir, line[0].KeyFile)))
			}

			// The new keys alone carry the fleet, through a restore too.
			backup := backUp(hub)
			hub.Stop().OK()
			rig.Check(os.RemoveAll(hub.Dir))
			hub.Do("restore", backup).OK()
			hub.Serve()
			running.Do("rotate").OK()
			ping(hub, "running")
			awaitMoved(t, running, next)
		})
	}
}

func TestASwitchWaitsForATokenThatIsAway(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	hub := s.hub.Init().Serve()
	host := hub.Enroll()
	before := pinsOf(host)
	hub.Do("ca", "prepare", "--root-key", rootKey(hub), "--ca-key-store", s.store()).OK()
	hub.Do("signer", "prepare", "--signer-key-store", s.store()).OK()
	backUp(hub)

	s.token.Remove()
	for _, what := range []string{"ca", "signer"} {
		hub.Do(what, "switch").Fails(fault.Usage, "cannot sign with its key")
	}
	host.Do("rotate").OK()
	if status := authorityOf(hub); status.pins != before || pinsOf(host) != before || !status.warns("key_failing") {
		t.Errorf("the Hub says %+v, and the host %v", status, pinsOf(host))
	}

	s.token.Return()
	hub.Do("signer", "switch").OK()
	next := programs.JSON[pins](hub.Do("ca", "switch", "--json"))
	awaitMoved(t, host.Run(), next)
}
