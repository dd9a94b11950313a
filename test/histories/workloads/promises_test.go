package workloads

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spiffe/go-spiffe/v2/bundle/jwtbundle"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"

	"cyphers.example/scout/app/agent/svids"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/hubtest"
)

// patience allows for Scout's longest pause between tries, twice.
const patience = 11 * time.Minute

func (w *world) running() []*host {
	return slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return h.stop == nil })
}

// checkAlways has the promises that hold whatever is broken.
func (w *world) checkAlways() {
	w.look(func() {
		for _, h := range w.running() {
			served := h.serving()
			for name, svid := range served {
				cert := w.issued[pki.SerialOf(svid.Chain[0])]
				if cert == nil || cert.agent != h.id || cert.name != name || !pki.SameKey(svid.Key.Public(), cert.PublicKey) {
					w.fail("not given: %s serves a certificate or key for %s that is not its own", h, name)
				}
			}
			for name, cert := range h.promised {
				given := w.known.stillGiven(w.issued[pki.SerialOf(cert)])
				if served[name].Chain == nil && time.Now().Before(cert.NotAfter) && (given || w.lostEdits) {
					w.fail("left without: %s has dropped %s before it expired", h, name)
				}
			}
		}
	})
}

// settle ends the faults, and requires that the running hosts then come right by themselves.
func (w *world) settle() {
	w.net.SetFaults(hubtest.Faults{})
	for _, h := range w.running() {
		w.look(func() { h.mishap = calm })
		h.rebootIfKilled()
		h.useDisk(&faulty.Disk{})
	}
	w.look(func() { w.note("calm returns") })
	var wrong string
	for pause, began := time.Second, time.Now(); time.Since(began) < patience && !w.t.Failed(); pause = min(2*pause, time.Minute) {
		w.change(func() {})
		pass(pause)
		w.checkAlways()
		if w.look(func() { wrong = w.whatIsWrong() }); wrong == "" {
			break
		}
	}
	if wrong != "" {
		w.look(func() { w.fail("%s", wrong) })
	}
	if w.t.Failed() {
		return
	}
	w.checkTokens()
	w.look(func() {
		for _, h := range w.running() {
			h.promised, h.proven = map[workload.Name]*x509.Certificate{}, receipt{w.known.facts[h.id], w.signers}
			for name, svid := range h.serving() {
				if w.known.stillGiven(w.issued[pki.SerialOf(svid.Chain[0])]) {
					h.promised[name] = svid.Chain[0]
				}
			}
		}
	})
}

func (w *world) whatIsWrong() string {
	for _, h := range w.running() {
		for _, check := range []func(*host) string{w.checkIdentities, w.checkTrust, w.checkHealth} {
			if wrong := check(h); wrong != "" {
				return fmt.Sprintf("%s (%s, which warns %v)", wrong, h, h.Status().Warnings)
			}
		}
	}
	return ""
}

func (w *world) checkIdentities(h *host) string {
	served := h.serving()
	for name := range w.known.rules {
		if given := w.known.gives(h.id, name); given != "" && served[name].Chain == nil {
			return "left without: " + string(given)
		}
	}
	for _, svid := range served {
		serial := pki.SerialOf(svid.Chain[0])
		cert := w.issued[serial]
		switch {
		case w.known.revoked[cert] || w.known.barred[h.id]:
			return "still served: the revoked " + string(namesIn(cert.Certificate))
		case !w.known.stillGiven(cert) && w.lostEdits:
			w.reached["an identity outlasted the restore that lost it"] = true
		case !w.known.stillGiven(cert):
			return "still served: the withdrawn " + string(namesIn(cert.Certificate))
		case !w.recorded(h.id, serial):
			return "not recorded: " + string(namesIn(cert.Certificate))
		case !slices.Contains(w.known.cas.all(), keyID(cert.AuthorityKeyId)):
			return "left without: no peer trusts the CA of " + string(namesIn(cert.Certificate))
		case !strings.HasSuffix(svid.ID.Path(), "/"+strings.TrimPrefix(svid.Callers.User, "user")):
			return "not given: another edition's user gets " + string(namesIn(cert.Certificate))
		}
	}
	if h.proven.signer == w.signers && h.proven.at.After(w.known.facts[h.id].at) && !w.known.barred[h.id] {
		return "left without: a restore has lost its assignments"
	}
	return ""
}

// checkTrust is for what a host's services verify their peers with.
func (w *world) checkTrust(h *host) string {
	held := h.snapshot()
	if len(held.SVIDs) == 0 || w.known.cas.current == "" {
		return ""
	}
	if !slices.Equal(casIn(held.Bundle), w.known.cas.all()) || !slices.Equal(tokenKeysIn(held.Bundle), w.known.tokenKeys.all()) {
		return "the bundle does not have the operator's keys"
	}
	lists := map[keyID]*x509.RevocationList{}
	for _, der := range held.CRLs {
		list := rig.Must(x509.ParseRevocationList(der))
		lists[keyID(list.AuthorityKeyId)] = list
	}
	for _, ca := range w.known.cas.all() {
		list := lists[ca]
		if list == nil || time.Until(list.NextUpdate) < life {
			return "a CA has no CRL that lasts as long as a certificate"
		}
		for _, serial := range w.known.mustBeListed(ca) {
			cert := w.issued[serial]
			w.reached["a revoked certificate is on a host's CRL"] = true
			if !slices.ContainsFunc(list.RevokedCertificateEntries, func(e x509.RevocationListEntry) bool { return e.SerialNumber.Cmp(cert.SerialNumber) == 0 }) {
				return "not on the CRL: " + string(namesIn(cert.Certificate))
			}
		}
	}
	return ""
}

// checkHealth also waits until the host has stored what it serves, and has its receipt.
func (w *world) checkHealth(h *host) string {
	if w.known.barred[h.id] {
		return ""
	}
	status := h.Status()
	// A host has six hours to move to a new CA, which test/histories checks.
	if !status.Connected || status.Signer != w.hub.Pins().Signer {
		return "not connected under today's signer"
	}
	for _, warning := range status.Warnings {
		if warning.Code == svids.NotStored || strings.HasPrefix(string(warning.Code), "workload") && !w.lostEdits {
			return "a warning outlasts its cause"
		}
	}
	if assigned := w.known.facts[h.id]; assigned.at.After(w.receipts[h.Stored().Receipt].at) {
		return "it has no receipt of its assignments"
	}
	return ""
}

// checkTokens has go-spiffe validate a token of each host with that host's bundle, which checkTrust has found to be everybody's.
func (w *world) checkTokens() {
	for _, h := range w.running() {
		for name, svid := range h.serving() {
			var given bool
			if w.look(func() { given = w.known.stillGiven(w.issued[pki.SerialOf(svid.Chain[0])]) }); !given {
				continue
			}
			token, err := h.Workloads().WorkloadToken(w.ctx, workload.TokenRequest{Name: name, Audience: []string{"peer"}}, func() error { return nil })
			if err == nil {
				keys := jwtbundle.New(svid.ID.TrustDomain())
				for _, key := range h.snapshot().Bundle.TokenKeys {
					w.must(keys.AddJWTAuthority(key.ID, rig.Must(x509.ParsePKIXPublicKey(key.Key))))
				}
				_, err = jwtsvid.ParseAndValidate(string(token), keys, []string{"peer"})
			}
			if err != nil {
				w.look(func() { w.fail("left without: %s has no valid token for %s: %v", h, name, err) })
			}
			break
		}
	}
}
