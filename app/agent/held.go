package agent

import (
	"cmp"
	"crypto/x509"
	"path/filepath"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// held is an identity that has passed the offline checks. It never changes: a new one replaces it.
type held struct {
	ports.HostIdentity
	uri spiffeid.ID
	// policy is zero if there is none.
	policy policy.Policy
	key    *hostKey
	// home is zero if agent.key is damaged.
	home ports.KeyHome
}

// pins are the stored ones. Legacy state has no CA pin, and trusts the CA of its certificate.
func (h *held) pins() policy.Pins {
	return policy.Pins{CA: h.Chain.Pin(), Signer: h.State.Signer}
}

func (h *held) validity() identity.Validity { return pki.ValidityOf(h.Cert) }

func (h *held) rotateAfter() time.Time {
	return h.validity().RotateAfter(pki.SerialOf(h.Cert).Spread())
}

// due includes a certificate from the future, which a Hub whose clock was wrong may have issued.
func (h *held) due(now time.Time) bool {
	legacyWithoutPolicy := h.State.CA.IsZero() && h.State.Policy == ""
	return !now.Before(h.rotateAfter()) || now.Before(h.Cert.NotBefore) || legacyWithoutPolicy
}

func (h *held) rule() policy.Rule { return h.policy.Rules.For(h.uri) }

const reEnroll = "restore the file from a copy, or get a token (`scout-hub token create --recover AGENT`) and run `scout enroll --replace`"

func (a *Agent) file(name string) string { return filepath.Join(a.cfg.DataDir, name) }

// examine makes the offline checks: the files belong together, and to the pins among them.
func (a *Agent) examine(stored ports.HostIdentity) (h *held, err error) {
	if stored.Cert == nil {
		return nil, fault.LocalState.Errorf("this host is not enrolled: there is no %s", a.file("agent.crt")).
			Hint("run `scout enroll`, or name the right directory with --data-dir")
	}
	h = &held{HostIdentity: stored, uri: identity.URIOf(stored.Cert), key: &hostKey{agent: a, ref: stored.Key, cert: stored.Cert}}
	if h.Chain, err = a.pinnedChain(stored); err != nil {
		return nil, err
	}
	h.home, _ = a.cfg.Keys.Locate(stored.Key) // checkFile says why not
	state := &h.State
	state.URI = cmp.Or(state.URI, h.uri.String())
	state.Name = cmp.Or(state.Name, h.Cert.Subject.CommonName)
	if _, err := identity.ParseAgentID(string(state.AgentID)); err != nil || state.ReEnrollmentToken == "" ||
		!state.CA.IsZero() && state.Signer.IsZero() {
		return nil, fault.LocalState.Errorf("%s is damaged: it lacks agent_id, re_enrollment_token or policy_signer_fp", a.file("state.json")).Hint(reEnroll)
	}
	if state.URI != h.uri.String() {
		return nil, fault.LocalState.Errorf("%s is for %s, and %s for %.300q", a.file("agent.crt"), h.uri, a.file("state.json"), state.URI).Hint(reEnroll)
	}
	if state.CA.IsZero() && (state.SignerKey == "" || state.Signer.IsZero()) {
		state.Policy, state.SignerKey = "", "" // nothing vouches for them
	}
	if state.Policy != "" {
		if h.policy, err = verifyPolicy(state.Policy, state.SignerKey, state.Signer); err != nil {
			return nil, fault.Trust.Errorf("%s has been altered: %w", a.file("state.json"), err).Hint(reEnroll)
		}
	}
	return h, nil
}

func (a *Agent) pinnedChain(stored ports.HostIdentity) (pki.Chain, error) {
	pin := stored.State.CA
	at := slices.IndexFunc(stored.Chain, func(ca *x509.Certificate) bool {
		return pki.CertificateFingerprint(ca) == pin || pin.IsZero() && pki.CheckScout(stored.Cert, ca) == nil
	})
	if at < 0 && pin.IsZero() {
		return nil, fault.Trust.Errorf("no CA in %s issued %s to a Scout", a.file("ca.crt"), a.file("agent.crt")).Hint(reEnroll)
	}
	if at < 0 {
		return nil, fault.Trust.Errorf("%s is not the pinned CA\n  pinned:      %s\n  in the file: %s", a.file("ca.crt"), pin, stored.Chain.Pin()).Hint(reEnroll)
	}
	chain := pki.BuildChain(stored.Chain[at], stored.Chain)
	// Other programs trust all that is in the file.
	if !pin.IsZero() && len(chain) < len(stored.Chain) {
		return nil, fault.Trust.Errorf("%s holds a certificate that is no part of the pinned CA's chain", a.file("ca.crt")).Hint(reEnroll)
	}
	if err := pki.CheckScout(stored.Cert, chain.CA()); err != nil {
		return nil, fault.Trust.Errorf("%s: %w", a.file("agent.crt"), err).Hint(reEnroll)
	}
	return chain, nil
}

// checkConfiguredPins fails unless the stored successions lead from the settings' pins to the held ones.
func (a *Agent) checkConfiguredPins(h *held) error {
	given, stored := a.cfg.Pins, h.pins()
	stored.Signer = cmp.Or(stored.Signer, given.Signer) // legacy state may have none yet
	if given.LeadTo(stored, h.State.Successions) {
		return nil
	}
	what, was, is := "CA", stored.CA, given.CA
	if is.IsZero() || is == was {
		what, was, is = "policy signer", stored.Signer, given.Signer
	}
	return fault.Trust.Errorf("the %s in %s is not the one that flags or config pin\n  stored:     %s\n  configured: %s", what, a.cfg.DataDir, was, is).
		Hint("compare with `scout-hub fingerprint` on the Hub; to join another Hub, use `scout enroll --replace`")
}
