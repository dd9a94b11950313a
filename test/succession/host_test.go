package succession

import (
	"fmt"
	"maps"
	"os"
	"testing"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// configFor writes the config that an installer leaves, and returns the NAME=value that selects it.
func configFor(t *testing.T, invitation programs.Invitation) string {
	return "SCOUT_CONFIG=" + tempFile(t, fmt.Sprintf("hub_url = %q\nca_fingerprint = %q\npolicy_signer_fp = %q\n",
		invitation.HubURL, invitation.CA, invitation.Signer))
}

// newHost has the invitation's pins in its config, and is not enrolled.
func newHost(t *testing.T, invitation programs.Invitation) *programs.Scout {
	host := programs.NewScout(t)
	host.Env = []string{configFor(t, invitation)}
	return host
}

func enrolled(t *testing.T, invitation programs.Invitation, name string) *programs.Scout {
	t.Helper()
	host := newHost(t, invitation)
	host.Do("enroll", "--token", invitation.Token, "--name", name).OK()
	return host
}

func pinsOf(host *programs.Scout) pins { return programs.JSON[pins](host.Do("status", "--json")) }

// awaitMoved waits until a running host is healthy on these pins, with a certificate from that CA.
func awaitMoved(t *testing.T, host *programs.Scout, want pins) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint("a host to be healthy on ", want), func() bool {
		if host.Exited() {
			t.Fatalf("Scout ended:\n%s", host.Log())
		}
		status := programs.JSON[struct {
			pins
			Connected bool
			Warnings  []warning
		}](host.Do("status", "--json"))
		return status.pins == want && status.Connected && len(status.Warnings) == 0
	})
	ca := rig.Must(pki.ParseCertificates([]byte(read(host.File("ca.crt")))))[0]
	leaf := rig.Must(pki.ParseCertificates([]byte(read(host.File("agent.crt")))))[0]
	if pin, err := pki.CertificateFingerprint(ca).String(), leaf.CheckSignatureFrom(ca); pin != want.CA || err != nil {
		t.Fatalf("ca.crt starts with %s, want %s; agent.crt under it: %v", pin, want.CA, err)
	}
}

// watchFiles returns a check that no file of the host has since been made, removed or written.
func watchFiles(t *testing.T, host *programs.Scout) (unchanged func()) {
	list := func() map[string]string {
		files := map[string]string{}
		for _, entry := range rig.Must(os.ReadDir(host.Dir)) {
			if info := rig.Must(entry.Info()); info.Mode().IsRegular() && info.Size() > 0 { // not the socket or the lock
				files[entry.Name()] = info.ModTime().String() + read(host.File(entry.Name()))
			}
		}
		return files
	}
	before := list()
	return func() {
		t.Helper()
		after := list()
		names := maps.Clone(before)
		maps.Copy(names, after)
		for name := range names {
			if before[name] != after[name] {
				t.Errorf("%s was written", name)
			}
		}
	}
}
