package agent

import (
	"context"
	"errors"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// verifyPolicy checks a key against the signer's pin, and a policy against the key.
func verifyPolicy(signed policy.Signed, keyPEM string, pin pki.Fingerprint) (policy.Policy, error) {
	key, err := pki.ParsePublicKey([]byte(keyPEM))
	if err != nil {
		return policy.Policy{}, fault.Protocol.Errorf("the policy signer's key is unreadable: %s", err.Error())
	}
	if offered := pki.KeyFingerprint(key); offered != pin {
		return policy.Policy{}, fault.Trust.Errorf("the policy signer is not the pinned one\n  pinned:  %s\n  offered: %s", pin, offered).
			Hint("compare --policy-signer-fp with `scout-hub fingerprint` on the Hub")
	}
	return signed.Verify(key)
}

// takeReplyPolicy puts the policy that came with a certificate into the state. A rotation
// survives a genuine one that is old or out of its time, and keeps the one held.
func (a *Agent) takeReplyPolicy(state *ports.HostState, offer message.SignedPolicy, domain spiffeid.TrustDomain, before *held) error {
	if key, err := pki.ParsePublicKey([]byte(offer.Signer)); err == nil && state.Signer.IsZero() {
		state.Signer = pki.KeyFingerprint(key) // legacy state: the only trust on first use
	}
	offered, err := verifyPolicy(offer.Policy, offer.Signer, state.Signer)
	if err != nil {
		return err
	}
	var inForce policy.Policy
	state.Policy, state.SignerKey = "", offer.Signer
	if before != nil && before.State.Signer == state.Signer {
		inForce, state.Policy = before.policy, before.State.Policy
	}
	switch err := policy.Admit(inForce, offered, domain, a.cfg.Now()); {
	case err == nil:
		state.Policy = offer.Policy
	case before == nil || offered.TrustDomain != domain:
		return err
	default:
		a.cfg.Log.Warn("the policy that came with the certificate is not taken", "error", err)
	}
	return nil
}

// admit returns h with an offered policy in force.
func (a *Agent) admit(h held, offer message.SignedPolicy) (*held, error) {
	offered, err := verifyPolicy(offer.Policy, offer.Signer, h.State.Signer)
	if err != nil {
		return nil, unverified{err}
	}
	if err := policy.Admit(h.policy, offered, h.uri.TrustDomain(), a.cfg.Now()); err != nil {
		return nil, err
	}
	if offered.Version != h.policy.Version {
		a.cfg.Log.Info("policy applied", "version", offered.Version)
	}
	h.policy, h.State.Policy, h.State.SignerKey = offered, offer.Policy, offer.Signer
	return &h, nil
}

// unverified marks a policy that may be from a signer which this host has not heard of yet.
type unverified struct{ error }

func (u unverified) Unwrap() error { return u.error }

// takePushed judges a policy that came over NATS.
func (a *Agent) takePushed(ctx context.Context, signed policy.Signed) {
	_ = a.inTurn(ctx, func() error {
		h := a.held.Load()
		next, err := a.admit(*h, message.SignedPolicy{Policy: signed, Signer: h.State.SignerKey})
		a.note(PolicyRefused, err)
		if _, unknownSigner := errors.AsType[unverified](err); unknownSigner {
			return a.consult(ctx, true)
		}
		if err == nil {
			a.update(next)
		}
		return nil
	})
}

// consult asks the Hub for its brokers and successions, and for its policy if one is needed or wanted.
func (a *Agent) consult(ctx context.Context, wantPolicy bool) error {
	missed := a.health.has(HubUnavailable)
	v, err := a.visitAs(ctx, a.held.Load())
	// No check was missed. A warning would take one to clear, by every host of the fleet as the Hub came back.
	if fault.KindOf(err) != fault.Unreachable {
		a.noteVisit(err)
	}
	if err != nil {
		return err
	}
	defer v.Close()
	if missed {
		a.retryNow.Store(true)
	}
	a.moving.Store(v.moved())
	a.wake.raise()
	return a.catchUp(ctx, v, wantPolicy)
}

// catchUp stores what a visit brought. A new signer applies at once, and its predecessor's policy
// ends with it. The CA pin stays until the rotation onto the new CA.
func (a *Agent) catchUp(ctx context.Context, v *visit, wantPolicy bool) error {
	next := *v.as
	next.State.Brokers = v.state.Brokers
	if next.State.Signer.IsZero() { // legacy state gets its signer by rotating
		a.update(&next)
		return nil
	}
	next.State.Successions = v.state.Successions
	if next.State.Signer != v.state.Signer {
		next.State.Signer, next.State.SignerKey, next.State.Policy, next.policy = v.state.Signer, "", "", policy.Policy{}
		a.cfg.Log.Info("the policy signer has a successor", "policy_signer_fp", v.state.Signer.String())
	}
	// Half its life is over only if the daily pushes have not been arriving.
	stale := a.cfg.Now().After(next.policy.IssuedAt.Add(next.policy.ExpiresAt.Sub(next.policy.IssuedAt) / 2))
	if !wantPolicy && !stale && next.permitsNATS(a.cfg.Now()) == nil {
		a.update(&next)
		return nil
	}
	offer, err := v.Policy(ctx)
	if err == nil {
		var with *held
		if with, err = a.admit(next, offer); err == nil {
			next = *with
		}
		a.note(PolicyRefused, err)
	}
	a.update(&next)
	return err
}

// permitsNATS says why the policy allows no connection to the Hub, if it does not.
func (h *held) permitsNATS(now time.Time) error {
	const fetches = "Scout fetches a new one by itself"
	hub := identity.HubURI(h.uri.TrustDomain())
	switch {
	case h.State.Policy == "":
		return fault.Trust.Errorf("there is no acceptance policy").Hint(fetches)
	case !h.policy.Current(now):
		return fault.Trust.Errorf("the policy is valid from %s to %s, and this clock says %s", stamp(h.policy.IssuedAt), stamp(h.policy.ExpiresAt), stamp(now)).
			Hint(fetches + "; check the clock (`timedatectl`)")
	case !h.rule().Accepts(hub):
		return fault.Trust.Errorf("the policy does not let %s accept %s", h.uri, hub).Hint("see `scout-hub policy show`; " + fetches)
	}
	return nil
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
