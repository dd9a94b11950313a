package agent

import (
	"cmp"
	"context"
	"crypto/x509"
	"strings"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// Replace enrolls over whatever the directory holds, even a damaged identity. The old files
// stay until the new ones are committed.
func (a *Agent) Replace(ctx context.Context) error {
	return a.inTurn(ctx, func() error {
		old, _ := a.cfg.Dir.Load()
		if old.Unfinished != nil {
			return old.Unfinished // finishing it would clear the key that is about to be made
		}
		v, err := a.firstVisit(ctx, old.State)
		if err != nil {
			return err
		}
		defer v.Close()
		if err := a.cfg.Dir.ClaimOwner(); err != nil {
			return err
		}
		store := a.cfg.KeyStore
		if home, err := a.cfg.Keys.Locate(old.Key); err == nil {
			store = cmp.Or(store, home.Store) // never a weaker store unasked
		}
		key, _, err := a.pendingKey(ctx, tokenSlot(a.cfg.Token), store)
		if err != nil {
			return err
		}
		return a.obtain(ctx, v, a.cfg.Token, key)
	})
}

// enrollFirst enrolls a host that has no certificate. Stored is what an aborted attempt left.
func (a *Agent) enrollFirst(ctx context.Context, stored ports.HostState) error {
	v, err := a.firstVisit(ctx, stored)
	if err != nil {
		return err
	}
	defer v.Close()
	if err := a.cfg.Dir.ClaimOwner(); err != nil {
		return err
	}

	slot, spare := defaultSlot, tokenSlot(a.cfg.Token)
	if pending, err := a.cfg.Dir.Pending(spare); err != nil {
		return err
	} else if pending.Ref != nil {
		slot = spare
	}
	key, reused, err := a.pendingKey(ctx, slot, a.cfg.KeyStore)
	if err != nil {
		return err
	}
	// An identity that has only lost its agent.crt is whole again once that is put back.
	if stored.ReEnrollmentToken == "" {
		if err := a.cfg.Dir.SaveState(ports.HostState{Pins: a.cfg.pinsOver(stored.Pins), HubURL: v.url}); err != nil {
			return err
		}
	}
	err = a.obtain(ctx, v, a.cfg.Token, key)

	// A copy of this directory may have enrolled with the key, and then it never works again with
	// this token. It is kept all the same, since another token's lost reply may need it.
	if code := fault.CodeOf(err); reused && slot != spare && (code == fault.TokenSpent || code == fault.AgentRevoked) {
		home, _ := a.cfg.Keys.Locate(key.Ref()) // it has just been opened
		if key, _, err = a.pendingKey(ctx, spare, cmp.Or(a.cfg.KeyStore, home.Store)); err == nil {
			err = a.obtain(ctx, v, a.cfg.Token, key)
		}
	}
	return err
}

// firstVisit is the live dial of a host that presents no certificate. It writes nothing.
func (a *Agent) firstVisit(ctx context.Context, stored ports.HostState) (*visit, error) {
	if err := a.cfg.CanEnroll(stored); err != nil {
		return nil, err
	}
	state := ports.HostState{Pins: a.cfg.pinsOver(stored.Pins), HubURL: stored.HubURL, Segment: a.cfg.Profile.Segment}
	if state.Pins == stored.Pins {
		state.Successions = stored.Successions // they lead here from the pins in an older config
	}
	v, err := a.visit(ctx, state, nil)
	if err != nil {
		return nil, err
	}
	if err := a.moveOn(ctx, v); err != nil {
		v.Close()
		return nil, err
	}
	return v, nil
}

// obtain is the heart of enrollment and rotation alike: it asks for a certificate for a pending
// key, checks the reply against the pins, and commits. Cut off anywhere, it can simply be repeated.
func (a *Agent) obtain(ctx context.Context, v *visit, token lineage.Token, key ports.Key) error {
	state := a.cfg.over(v.state)
	csr, err := pki.NewRequest(state.Name, key)
	if err != nil {
		return fault.KeyStore.Errorf("the new key cannot sign: %w", err)
	}
	request := message.EnrollRequest{
		CSR: string(csr), Token: token,
		Hostname: a.cfg.Profile.Hostname, Segment: state.Segment, Location: state.Location, Labels: state.Labels,
	}
	reply, err := v.Enroll(ctx, request)
	if fault.CodeOf(err) == fault.AttestationRequired {
		if request.Proof, err = prove(ctx, v, token, key, err); err == nil {
			reply, err = v.Enroll(ctx, request)
		}
	}
	if err != nil {
		return err
	}

	next := ports.HostIdentity{Key: key.Ref(), Chain: *v.chain.Load(), State: state}
	if next.Cert, err = checkCertificate(reply, key, next.Chain, v.as); err != nil {
		return err
	}
	uri := identity.URIOf(next.Cert)
	if err := a.takeReplyPolicy(&next.State, reply.SignedPolicy, uri.TrustDomain(), v.as); err != nil {
		return err
	}
	next.State.AgentID, next.State.URI, next.State.ReEnrollmentToken = reply.AgentID, reply.URI, reply.ReEnrollmentToken
	if segment, _, ok := identity.AgentOf(uri); ok {
		next.State.Segment = segment // a token may have bound another than was asked for
	}
	if given := next.Cert.Subject.CommonName; !strings.HasPrefix(state.Name, given) { // a certificate cuts a long name
		next.State.Name = given // a recovered agent has its old name, which the next rotation must not undo
	}
	return a.commit(ctx, next)
}

// prove shows that a key was made inside a TPM.
func prove(ctx context.Context, v *visit, token lineage.Token, key ports.Key, demand error) (attest.Proof, error) {
	attester, ok := key.(ports.Attester)
	if !ok {
		return "", fault.Denied.Errorf("%w", demand).Hint("use `--key-store tpm`; `scout tpm-info` shows what this host's chip can do")
	}
	evidence, err := attester.Evidence(ctx)
	if err != nil {
		return "", err
	}
	challenge, err := v.Challenge(ctx, message.AttestRequest{Token: token, Evidence: evidence})
	if err != nil {
		return "", err
	}
	return attester.Answer(ctx, challenge)
}

// checkCertificate leaves the dates to the Hub, whose clock may be the better one.
func checkCertificate(reply message.EnrollReply, key ports.Key, chain pki.Chain, before *held) (*x509.Certificate, error) {
	refuse := func(kind fault.Kind, why string) (*x509.Certificate, error) {
		return nil, kind.Errorf("the Hub's reply is refused: %s", why).Hint("see the Hub's log; this host's identity is unchanged")
	}
	certs, err := pki.ParseCertificates([]byte(reply.Certificate))
	if err != nil || len(certs) != 1 {
		return refuse(fault.Protocol, "cert_pem is not one certificate")
	}
	if _, err := identity.ParseAgentID(string(reply.AgentID)); err != nil {
		return refuse(fault.Protocol, "agent_id cannot be part of a NATS subject")
	}
	cert := certs[0]
	switch err := pki.CheckScout(cert, chain.CA()); {
	case err != nil:
		return refuse(fault.Trust, err.Error())
	case !pki.SameKey(cert.PublicKey, key.Public()):
		return refuse(fault.Trust, "the certificate is for another key")
	case identity.URIOf(cert).String() != reply.URI:
		return refuse(fault.Trust, "the certificate is for another name than resource_spiffe_uri")
	case before != nil && (reply.AgentID != before.State.AgentID || reply.URI != before.State.URI):
		return refuse(fault.Trust, "it would turn this host into another agent")
	}
	return cert, nil
}
