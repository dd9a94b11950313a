package agent

import (
	"cmp"
	"context"
	"crypto/x509"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

func (k *keeper) replace(ctx context.Context) error {
	return k.write(ctx, func() error {
		old, _ := k.cfg.Dir.Load()
		k.cfg.addresses.load(old.Addresses)
		k.receipt.load(old.Receipt)
		k.trust.load()
		if old.Unfinished != nil {
			return old.Unfinished // finishing it would clear the key that is about to be made
		}
		conn, err := k.dialUnenrolled(ctx, old.State)
		if err != nil {
			return err
		}
		defer conn.Close()
		store := k.cfg.KeyStore
		if location, err := k.cfg.Keys.Locate(old.Key); err == nil {
			store = cmp.Or(store, location.Store) // by default the key does not move to a weaker store
		}
		if k.cfg.joins() {
			return k.join(ctx, conn, store)
		}
		key, _, err := k.keys.pendingKey(ctx, tokenSlot(k.cfg.Token), store)
		if err != nil {
			return err
		}
		return k.obtain(ctx, conn, k.cfg.Token, key)
	})
}

// enrollFirst enrolls a host that has no certificate. Stored is what an aborted attempt left.
func (k *keeper) enrollFirst(ctx context.Context, stored ports.HostState) error {
	conn, err := k.dialUnenrolled(ctx, stored)
	if err != nil {
		return err
	}
	defer conn.Close()

	if k.cfg.joins() {
		if err := k.savePins(stored); err != nil {
			return err
		}
		return k.join(ctx, conn, k.cfg.KeyStore)
	}
	slot, spare := defaultSlot, tokenSlot(k.cfg.Token)
	if pending, err := k.cfg.Dir.Pending(spare); err != nil {
		return err
	} else if pending.Ref != nil {
		slot = spare
	}
	key, reused, err := k.keys.pendingKey(ctx, slot, k.cfg.KeyStore)
	if err != nil {
		return err
	}
	if err := k.savePins(stored); err != nil {
		return err
	}
	err = k.obtain(ctx, conn, k.cfg.Token, key)

	// If a copy of this directory has enrolled with the key, the Hub refuses it with this token, so
	// try a second key. The first is kept, because the lost reply to another token may need it.
	if code := fault.CodeOf(err); reused && slot != spare && (code == fault.TokenSpent || code == fault.AgentRevoked) {
		location, _ := k.cfg.Keys.Locate(key.Ref()) // it has just been opened
		if key, _, err = k.keys.pendingKey(ctx, spare, cmp.Or(k.cfg.KeyStore, location.Store)); err == nil {
			err = k.obtain(ctx, conn, k.cfg.Token, key)
		}
	}
	return err
}

// savePins keeps the state of an identity that has only lost its agent.crt, so that restoring the file repairs it.
func (k *keeper) savePins(stored ports.HostState) error {
	if stored.ReEnrollmentToken != "" {
		return nil
	}
	return k.cfg.Dir.SaveState(ports.HostState{Pins: k.cfg.pinsOver(stored.Pins), HubURL: k.cfg.over(stored, k.profile).HubURL})
}

// dialUnenrolled dials without a certificate. It writes nothing until the Hub has matched the pin.
func (k *keeper) dialUnenrolled(ctx context.Context, stored ports.HostState) (*hubConn, error) {
	if err := k.cfg.CanEnroll(stored); err != nil {
		return nil, err
	}
	var conn *hubConn
	var err error
	for _, choice := range k.cfg.enrollmentPins(stored) {
		state := ports.HostState{Pins: choice.Pins, Successions: choice.Successions, HubURL: stored.HubURL, URI: stored.URI, Segment: k.cfg.Profile.Segment}
		if conn, err = dialHub(ctx, k.cfg, state, nil); fault.KindOf(err) != fault.Trust {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if err = conn.moveToNewCA(ctx); err == nil {
		err = k.cfg.Dir.ClaimOwner()
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// obtain is the common part of enrollment and rotation: it asks for a certificate for a pending
// key, checks the reply against the pins, and commits. It can be cut off anywhere and repeated.
func (k *keeper) obtain(ctx context.Context, conn *hubConn, token lineage.Token, key ports.Key) error {
	return k.obtainBy(ctx, conn, key, func(request message.EnrollRequest) (message.EnrollReply, error) {
		request.Token = token
		reply, err := conn.Enroll(ctx, request)
		if fault.CodeOf(err) == fault.AttestationRequired {
			return k.enrollWithProof(ctx, conn, request, key, err)
		}
		return reply, err
	})
}

// obtainBy is obtain with any way to ask.
func (k *keeper) obtainBy(ctx context.Context, conn *hubConn, key ports.Key, ask func(message.EnrollRequest) (message.EnrollReply, error)) error {
	state := k.cfg.over(conn.state, k.profile)
	csr, err := pki.NewRequest(state.Name, key)
	if err != nil {
		return fault.KeyStore.Errorf("the new key cannot sign: %w", err)
	}
	location, _ := k.cfg.Keys.Locate(key.Ref()) // it has just signed
	request := message.EnrollRequest{
		CSR: string(csr), PCRs: location.PCRs,
		Hostname: k.cfg.Profile.Hostname, Segment: state.Segment, Location: state.Location, Labels: state.Labels,
	}
	reply, err := ask(request)
	if err != nil {
		return err
	}

	next := ports.HostIdentity{Key: key.Ref(), Chain: *conn.chain.Load(), State: state}
	if next.Cert, err = checkCertificate(reply, key, next.Chain, conn.as); err != nil {
		return err
	}
	next.State.AgentID, next.State.URI, next.State.ReEnrollmentToken = reply.AgentID, reply.URI, reply.ReEnrollmentToken
	if segment, _, ok := identity.AgentOf(identity.URIOf(next.Cert)); ok {
		next.State.Segment = segment // the token may have set another segment
	}
	if given := pki.NameOf(next.Cert); k.profile.Name == "" && !sameName(state.Name, next.Cert) {
		next.State.Name = given // a recovered agent has its old name, which the next rotation must not undo
	}
	id, err := k.commit(conn, next, reply.SignedPolicy)
	if err != nil {
		return err
	}
	k.learnAddresses(conn.addresses)
	conn.confirm(ctx, id, func(ctx context.Context, first *hubConn) {
		k.syncReceipt(ctx, first)
		k.trust.sync(ctx, first)
	})
	return nil
}

// checkCertificate leaves the dates to the Hub, whose clock may be the better one.
func checkCertificate(reply message.EnrollReply, key ports.Key, chain pki.Chain, before *verifiedIdentity) (*x509.Certificate, error) {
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
