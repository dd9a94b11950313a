package agent

import (
	"context"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// joinSlot is the same under every rule, since the Hub takes only one key from an instance.
const joinSlot ports.KeySlot = "join"

// joins is false with a token, so that a recovery token works on a host whose config names a rule.
func (s Settings) joins() bool { return s.Join != "" && s.Token == "" }

// join is an enrollment in which a proof takes the token's place.
func (k *keeper) join(ctx context.Context, conn *hubConn, store ports.KeyStore) error {
	hub, ok := conn.EnrollClient.(ports.JoinClient)
	if !ok {
		return fault.Internal.Errorf("this connection to the Hub cannot join")
	}
	key, reused, err := k.keys.pendingKey(ctx, joinSlot, store)
	if err != nil {
		return err
	}
	client := &joinClient{EnrollClient: conn.EnrollClient, hub: hub, cfg: k.cfg, ca: conn.state.CA, key: key}
	conn.EnrollClient = client
	if err = k.obtain(ctx, conn, "", key); !reused || fault.CodeOf(err) != fault.AgentRevoked {
		return err
	}
	// The reply to this key was lost, and its agent has since been pruned.
	location, _ := k.cfg.Keys.Locate(key.Ref()) // it has just signed
	if client.key, err = k.keys.createKey(ctx, location.Store); err != nil {
		return err
	}
	if err := k.keys.replacePending(joinSlot, store, client.key); err != nil {
		return err
	}
	return k.obtain(ctx, conn, "", client.key)
}

// replacePending puts a key where pendingKey finds it for that slot and store.
func (r keyring) replacePending(slot ports.KeySlot, store ports.KeyStore, key ports.Key) error {
	pending, err := r.cfg.Dir.Pending(slot)
	if err != nil {
		return err
	}
	if store != "" && store != pending.Store {
		slot, pending.Store = storeSlot(slot, store), store
	}
	return r.cfg.Dir.SavePending(slot, ports.PendingKey{Store: pending.Store, Ref: key.Ref()})
}

// joinAgain gives a joined host a new identity, after the Hub has refused its own for good. The Hub decides whether
// it may: a pruned agent's instance is free, and a revoked one's is barred. If it may not, the refusal stands.
func (k *keeper) joinAgain(ctx context.Context, id *verifiedIdentity, refusal error) error {
	code := fault.CodeOf(refusal)
	if k.cfg.Join == "" || lineage.JoinedAs(id.Cert).Instance == "" || code != fault.AgentRevoked && code != fault.CertificateExpired {
		return refusal
	}
	conn, err := k.dialUnenrolled(ctx, id.State)
	if err == nil {
		defer conn.Close()
		err = k.join(ctx, conn, id.location.Store)
	}
	if err != nil {
		k.cfg.Log.Warn("cannot join again", "error", err, "hint", fault.HintOf(err))
		return refusal
	}
	return nil
}

// joinClient sends an enrollment's requests as a join's.
type joinClient struct {
	ports.EnrollClient
	hub ports.JoinClient
	cfg *Config
	ca  pki.Fingerprint
	key ports.Key
}

func (c *joinClient) Enroll(ctx context.Context, r message.EnrollRequest) (none message.EnrollReply, err error) {
	request := message.JoinRequest{
		Rule: c.cfg.Join, CSR: r.CSR, Proof: r.Proof, PCRs: r.PCRs, Hostname: r.Hostname, Segment: r.Segment, Location: r.Location, Labels: r.Labels,
	}
	switch {
	case r.Proof != "":
	case c.cfg.OIDCTokens == nil:
		return none, fault.Denied.Errorf("a join with no --join-command needs a key in a TPM").Code(fault.AttestationRequired)
	default:
		if request.OIDCToken, err = c.cfg.OIDCTokens.Token(ctx, join.AudienceFor(c.ca, pki.KeyFingerprint(c.key.Public()))); err != nil {
			return none, err
		}
	}
	reply, err := c.hub.Join(ctx, request)
	return reply, explainOldHub(err)
}

func (c *joinClient) Challenge(ctx context.Context, r message.AttestRequest) (attest.Challenge, error) {
	challenge, err := c.hub.JoinChallenge(ctx, message.JoinAttestRequest{Rule: c.cfg.Join, Evidence: r.Evidence})
	return challenge, explainOldHub(err)
}

func explainOldHub(err error) error {
	if fault.CodeOf(err) == fault.NotFound {
		return fault.Denied.Errorf("this Hub's release has no join rules").Code(fault.JoinRefused).Hint("upgrade it, or enroll with a token")
	}
	return err
}
