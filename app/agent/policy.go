package agent

import (
	"context"
	"time"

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

// takeReplyPolicy adds the policy that came with a certificate to the next identity. If it is
// genuine but old or not current, a rotation goes on with the policy that it has.
func (k *keeper) takeReplyPolicy(next *ports.HostIdentity, offer message.SignedPolicy, before *verifiedIdentity) error {
	state, domain := &next.State, identity.URIOf(next.Cert).TrustDomain()
	if key, err := pki.ParsePublicKey([]byte(offer.Signer)); err == nil && state.Signer.IsZero() {
		state.Signer = pki.KeyFingerprint(key) // legacy state is the only case of trust on first use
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
	switch err := policy.CheckUpdate(inForce, offered, domain, k.cfg.Now()); {
	case err == nil:
		state.Policy = offer.Policy
	case before == nil || offered.TrustDomain != domain:
		return err
	default:
		k.cfg.Log.Warn("the policy that came with the certificate is refused", "error", err)
	}
	return nil
}

// applyPolicy puts an offered policy in force in id. One that is not verified may be from a
// signer that this host does not know yet.
func (k *keeper) applyPolicy(id *verifiedIdentity, offer message.SignedPolicy) (verified bool, err error) {
	offered, err := verifyPolicy(offer.Policy, offer.Signer, id.State.Signer)
	if verified = err == nil; verified {
		err = policy.CheckUpdate(id.policy, offered, id.uri.TrustDomain(), k.cfg.Now())
	}
	if k.health.record(PolicyRefused, err); err != nil {
		return verified, err
	}
	if offered.Version != id.policy.Version {
		k.cfg.Log.Info("policy applied", "version", offered.Version)
	}
	id.policy, id.State.Policy, id.State.SignerKey = offered, offer.Policy, offer.Signer
	return true, nil
}

// applyPushedPolicy takes a policy that came over NATS. It makes no network call.
func (k *keeper) applyPushedPolicy(signed policy.Signed) (verified bool) {
	k.update(func(id *verifiedIdentity) {
		verified, _ = k.applyPolicy(id, message.SignedPolicy{Policy: signed, Signer: id.State.SignerKey})
	})
	return verified
}

// refresh asks the Hub for its brokers and successions, and for its policy if one is needed or wanted.
func (k *keeper) refresh(ctx context.Context, wantPolicy bool) error {
	id := k.current.get()
	conn, err := dialHubAs(ctx, k.cfg, id)
	if err == nil {
		defer conn.Close()
		k.schedule.enrollPortAnswered()
	}
	// Don't warn while the Hub is unreachable: clearing the warning costs a request, and every host
	// would send one as the Hub returns. Nor warn of a certificate that a rotation has just replaced.
	if current := k.current.get(); fault.KindOf(err) != fault.Unreachable && current != nil && current.Cert == id.Cert {
		k.recordDial(conn, err)
	}
	if err != nil {
		return err
	}
	return k.catchUp(ctx, conn, wantPolicy)
}

// catchUp stores what the Hub has said. A new signer applies at once, and ends its predecessor's
// policy. The CA pin changes only with the rotation onto the new CA.
func (k *keeper) catchUp(ctx context.Context, conn *hubConn, wantPolicy bool) (err error) {
	before, now := conn.as, k.cfg.Now()
	legacy := before.State.Signer.IsZero() // it gets its signer by rotating
	if conn.policyVersion != 0 {
		k.health.hubHasPolicy(conn.policyVersion)
	}
	fetch := !legacy && (wantPolicy || conn.policyVersion > before.policy.Version || before.State.Signer != conn.state.Signer || before.policyStale(now) || before.permitsNATS(now) != nil)
	var offer message.SignedPolicy
	if fetch {
		offer, err = conn.Policy(ctx)
	}
	defer k.trust.sync(ctx, conn)
	defer k.syncReceipt(ctx, conn)
	defer k.learnAddresses(conn.addresses)
	k.update(func(id *verifiedIdentity) {
		if conn.outdatedBy(id) {
			return
		}
		if id.State.Brokers = conn.state.Brokers; legacy {
			return
		}
		id.State.Successions = conn.state.Successions
		if id.State.Signer != conn.state.Signer {
			id.State.Signer, id.State.SignerKey, id.State.Policy, id.policy = conn.state.Signer, "", "", policy.Policy{}
			k.cfg.Log.Info("the policy signer has a successor", "policy_signer_fp", conn.state.Signer.String())
		}
		if fetch && err == nil && id.policy.Version <= before.policy.Version { // else a push has overtaken the offer
			_, err = k.applyPolicy(id, offer)
		}
	})
	return err
}

// policyStale means that half of the policy's life is over, so its daily renewals are not arriving.
func (id *verifiedIdentity) policyStale(now time.Time) bool {
	return id.policy.ExpiresAt.Sub(now) < now.Sub(id.policy.IssuedAt)
}

// checkPolicyVersion fails if the Hub has a newer policy. A host without one has another warning.
func (id *verifiedIdentity) checkPolicyVersion(hubs int64) error {
	if id.State.Policy == "" || hubs <= id.policy.Version {
		return nil
	}
	return fault.Unreachable.Errorf("the Hub has version %d of the policy, and version %d is still in force here", hubs, id.policy.Version).
		Hint("`scout run` fetches it by itself; if this stays, check that large replies from the Hub reach this host")
}

// permitsNATS says why the policy allows no connection to the Hub, if it does not.
func (id *verifiedIdentity) permitsNATS(now time.Time) error {
	const fetches = "Scout fetches a new one by itself"
	hub := identity.HubURI(id.uri.TrustDomain())
	switch {
	case id.State.Policy == "":
		return fault.Trust.Errorf("there is no acceptance policy").Hint(fetches)
	case !id.policy.Current(now):
		return fault.Trust.Errorf("the policy is valid from %s to %s, and this clock says %s", stamp(id.policy.IssuedAt), stamp(id.policy.ExpiresAt), stamp(now)).
			Hint(fetches + "; check the clock (`timedatectl`)")
	case !id.rule().Accepts(hub):
		return fault.Trust.Errorf("the policy does not let %s accept %s", id.uri, hub).Hint("see `scout-hub policy show`; " + fetches)
	}
	return nil
}

func stamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }
