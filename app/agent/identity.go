package agent

import (
	"cmp"
	"crypto/x509"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// verifiedIdentity has passed the offline checks. It never changes: a new one replaces it.
type verifiedIdentity struct {
	ports.HostIdentity
	uri spiffeid.ID
	// policy is zero if there is none.
	policy policy.Policy
	key    *hostKey
	// location is zero if agent.key is damaged.
	location ports.KeyLocation
}

// pins are the stored ones. Legacy state has no CA pin, and trusts the CA of its certificate.
func (id *verifiedIdentity) pins() policy.Pins {
	return policy.Pins{CA: id.Chain.Pin(), Signer: id.State.Signer}
}

func rotateAfter(cert *x509.Certificate) time.Time {
	return pki.ValidityOf(cert).RotateAfter(pki.SerialOf(cert).Spread())
}

// due includes a certificate from the future, which a Hub with a wrong clock may have issued.
func (id *verifiedIdentity) due(now time.Time) bool {
	legacyWithoutPolicy := id.State.CA.IsZero() && id.State.Policy == ""
	return !now.Before(rotateAfter(id.Cert)) || now.Before(id.Cert.NotBefore) || legacyWithoutPolicy
}

func (id *verifiedIdentity) rule() policy.Rule { return id.policy.Rules.For(id.uri) }

const reEnroll = "restore the file from a copy, or get a token (`scout-hub token create --recover AGENT`) and run `scout enroll --replace`"

// verifyIdentity checks, offline, that the files belong together and match the pins in state.json.
func verifyIdentity(cfg *Config, stored ports.HostIdentity, monitor *keyMonitor) (id *verifiedIdentity, err error) {
	if stored.Cert == nil {
		return nil, fault.LocalState.Errorf("this host is not enrolled: there is no %s", cfg.file("agent.crt")).
			Hint("run `scout enroll`, or name the right directory with --data-dir")
	}
	id = &verifiedIdentity{HostIdentity: stored, uri: identity.URIOf(stored.Cert), key: newHostKey(cfg, stored, monitor)}
	if id.Chain, err = pinnedChain(cfg, stored); err != nil {
		return nil, err
	}
	id.location, _ = cfg.Keys.Locate(stored.Key) // checkFile reports a damaged key
	state := &id.State
	state.URI = cmp.Or(state.URI, id.uri.String())
	state.Name = cmp.Or(state.Name, pki.NameOf(id.Cert))
	if _, err := identity.ParseAgentID(string(state.AgentID)); err != nil || state.ReEnrollmentToken == "" ||
		!state.CA.IsZero() && state.Signer.IsZero() {
		return nil, fault.LocalState.Errorf("%s is damaged: it lacks agent_id, re_enrollment_token or policy_signer_fp", cfg.file("state.json")).Hint(reEnroll)
	}
	if state.URI != id.uri.String() {
		return nil, fault.LocalState.Errorf("%s is for %s, and %s for %.300q", cfg.file("agent.crt"), id.uri, cfg.file("state.json"), state.URI).Hint(reEnroll)
	}
	if state.CA.IsZero() && (state.SignerKey == "" || state.Signer.IsZero()) {
		state.Policy, state.SignerKey = "", "" // no pin vouches for them
	}
	if state.Policy != "" {
		if id.policy, err = verifyPolicy(state.Policy, state.SignerKey, state.Signer); err != nil {
			return nil, fault.Trust.Errorf("%s has been altered: %w", cfg.file("state.json"), err).Hint(reEnroll)
		}
	}
	return id, nil
}

func pinnedChain(cfg *Config, stored ports.HostIdentity) (pki.Chain, error) {
	pin := stored.State.CA
	at := slices.IndexFunc(stored.Chain, func(ca *x509.Certificate) bool {
		return pki.CertificateFingerprint(ca) == pin || pin.IsZero() && pki.CheckScout(stored.Cert, ca) == nil
	})
	if at < 0 && pin.IsZero() {
		return nil, fault.Trust.Errorf("no CA in %s issued %s to a Scout", cfg.file("ca.crt"), cfg.file("agent.crt")).Hint(reEnroll)
	}
	if at < 0 {
		return nil, fault.Trust.Errorf("%s is not the pinned CA\n  pinned:      %s\n  in the file: %s", cfg.file("ca.crt"), pin, stored.Chain.Pin()).Hint(reEnroll)
	}
	chain := pki.BuildChain(stored.Chain[at], stored.Chain)
	// Other programs trust every certificate in the file, so it may hold no others.
	if !pin.IsZero() && len(chain) < len(stored.Chain) {
		return nil, fault.Trust.Errorf("%s holds a certificate that is no part of the pinned CA's chain", cfg.file("ca.crt")).Hint(reEnroll)
	}
	if err := pki.CheckScout(stored.Cert, chain.CA()); err != nil {
		return nil, fault.Trust.Errorf("%s: %w", cfg.file("agent.crt"), err).Hint(reEnroll)
	}
	return chain, nil
}
