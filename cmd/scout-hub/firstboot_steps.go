package main

import (
	"fmt"
	"net"

	"cyphers.example/scout/adapters/setupweb"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/text"
)

// nextSteps are those on the setup page's result. h is nil if the Hub did not start.
func nextSteps(s *storage, outcome setup.Outcome, h *hub) (steps []setupweb.Step) {
	here := dataDirArgs(s.dir)
	if outcome.RootKey != "" {
		steps = append(steps, setupweb.Step{ID: "root-key", Title: "Move the root key offline", Help: whyMoveRootKey, Line: outcome.RootKey})
	}
	if h != nil {
		steps = append(steps, setupweb.Step{
			ID: "token-create", Title: "Make a token", Line: "scout-hub token create" + here,
			Help: "It lets one host enroll, and prints the next line with the token filled in.",
		}, setupweb.Step{
			ID: "enroll", Title: "Enroll your first host", Help: "Run this on that host, with the token in place of TOKEN. Then “scout run” keeps it renewed.",
			Line: fmt.Sprintf("scout enroll --hub-url %s --ca-fingerprint %s --policy-signer-fp %s --token TOKEN",
				text.ShellWord(h.Enrollment.URL), outcome.CA, outcome.Signer),
		})
		if outcome.Admin != "" {
			steps = append(steps, loginStep(outcome, h))
		}
	}
	return append(steps, setupweb.Step{
		ID: "backup", Title: "Take a backup", Line: "scout-hub backup scout-hub.backup" + here,
		Help: "It holds the CA's key, so keep it as safe as the Hub itself.",
	}, setupweb.Step{
		ID: "fingerprint", Title: "See the fingerprints again", Line: "scout-hub fingerprint" + here,
		Help: "This works at any time, even while the Hub is stopped.",
	})
}

func loginStep(outcome setup.Outcome, h *hub) setupweb.Step {
	addr := h.listeners.admin.Addr().(*net.TCPAddr)
	host, port := addr.IP.String(), portOf(addr.String())
	help := "Run this on any machine that reaches the Hub. It asks for the password."
	switch {
	case addr.IP.IsUnspecified():
		host = outcome.Hosts[0]
	case addr.IP.IsLoopback():
		help = fmt.Sprintf("It asks for the password. The admin API listens only on the Hub's own machine. From another, first open a tunnel with "+
			"“ssh -L %s:%s %s”, or restart the Hub with “--admin-addr :%s” and put its name in the URL.",
			port, addr, outcome.Hosts[0], port)
	}
	pin := outcome.CA
	if h.options.adminCert != "" { // the Hub's CA did not issue that one, so it is pinned itself
		if served, err := h.adminCertificates(pin); err == nil {
			pin = pki.CertificateFingerprint(served.Leaf)
		}
	}
	return setupweb.Step{
		ID: "login", Title: "Log in as " + string(outcome.Admin), Help: help,
		Line: fmt.Sprintf("scout-hub login %s --ca-fingerprint %s --user %s",
			text.ShellWord(endpoint.Admin.URL(host, port)), pin, text.ShellWord(string(outcome.Admin))),
	}
}
