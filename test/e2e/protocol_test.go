package e2e_test

import (
	"os"
	"path/filepath"
	"testing"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

func TestOpenSSLAndCurlAloneEnrollAndRotateAsTheManualShows(t *testing.T) {
	t.Parallel()
	rig.Need(t, "openssl", "curl")
	hub := programs.StartHub(t)
	invitation, page := hub.Invite(), manual.Open(t, "docs/protocol.md")
	shell := manual.Shell{T: t, Dir: t.TempDir(), Replace: map[string]string{
		"https://hub.example.org:7443": invitation.HubURL, "hub.example.org:8443": hub.PKIAddr,
		"TOKEN": invitation.Token, "CA_FINGERPRINT": invitation.Signer,
	}}
	file := func(name string) string { return filepath.Join(shell.Dir, name) }
	const heading = "Enrolling with openssl and curl"

	wrongPin := page.Step(shell, heading, 1)
	if _, err := os.Stat(file("trusted.pem")); err == nil {
		t.Fatalf("a CA that is not the pinned one is trusted: %+v", wrongPin)
	}
	shell.Replace["CA_FINGERPRINT"] = invitation.CA
	for generation, heading := range []string{heading, "Rotating with openssl and curl"} {
		page.Run(shell, heading)
		openssl(t, "verify", "-purpose", "sslclient", "-partial_chain", "-CAfile", file("trusted.pem"), file("agent.crt"))
		serial, err := pki.ParseSerial(openssl(t, "x509", "-noout", "-serial", "-in", file("agent.crt")))
		rig.OK(t, err)
		if agents := hub.Agents(); len(agents) != 1 || agents[0].Name != "web-01" || agents[0].Serial != serial.String() || int(serial.Generation()) != generation+1 {
			t.Fatalf("%s gave %s, and the Hub has %+v", heading, serial, agents)
		}
	}
}
