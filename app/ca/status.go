package ca

import (
	"cmp"
	"context"
	"slices"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

const (
	// liveFor is how long a Hub that stopped without a word still counts.
	liveFor         = 3 * roundInterval
	shownStragglers = 100
)

// Status is where the CAs, the signers and the Hubs stand. CAs and signers are oldest first.
type Status struct {
	policy.Pins
	CAs      []IssuerStatus    `json:"cas"`
	Signers  []KeyStatus       `json:"signers"`
	Hubs     []ports.Node      `json:"hubs"`
	Warnings []message.Warning `json:"warnings"`
}

// KeyStatus is where a CA or a signer stands.
type KeyStatus struct {
	Pin   pki.Fingerprint `json:"fingerprint"`
	Stage Stage           `json:"stage"`
	// KeyFile is within a Hub's data directory.
	KeyFile  string `json:"key_file"`
	BackedUp bool   `json:"backed_up"`
	// Lacking names the live Hubs that should be able to sign with the key, and cannot.
	Lacking []string `json:"hubs_lacking_key"`
}

// IssuerStatus is where a CA stands, and who is on it.
type IssuerStatus struct {
	KeyStatus
	Chain    pki.Chain `json:"chain_pem"`
	NotAfter time.Time `json:"not_after"`
	Agents   int       `json:"agents"`
	// Stragglers are the first of those agents, unless the CA is the current one.
	Stragglers []Straggler `json:"stragglers"`
}

// Straggler is an agent that is not on the current CA.
type Straggler struct {
	ID       identity.AgentID `json:"agent_id"`
	Name     string           `json:"name"`
	LastSeen time.Time        `json:"last_seen"`
}

// Status reads the database, so every Hub gives the same answer but for its own warnings.
func (a *Authority) Status(ctx context.Context) (Status, error) {
	if err := a.load(ctx); err != nil {
		return Status{}, err
	}
	v, now := a.view.Load(), a.config.Now()
	hubs, err := a.liveHubs(ctx)
	if err != nil {
		return Status{}, err
	}
	census, err := a.config.Store.Census(ctx, now, now)
	if err != nil {
		return Status{}, err
	}
	status := Status{Pins: v.pins(), Hubs: hubs, Warnings: a.Warnings()}
	for _, h := range v.Signers {
		status.Signers = append(status.Signers, h.status(hubs))
	}
	for _, h := range v.CAs {
		ca := IssuerStatus{KeyStatus: h.status(hubs), Chain: h.Chain, NotAfter: h.Chain.NotAfter(), Agents: census.ByCA[h.pin()], Stragglers: []Straggler{}}
		if h.Stage != Current && ca.Agents > 0 {
			if ca.Stragglers, err = a.stragglers(ctx, h.pin()); err != nil {
				return Status{}, err
			}
		}
		status.CAs = append(status.CAs, ca)
	}
	return status, nil
}

func (h holder) status(hubs []ports.Node) KeyStatus {
	if h.Stage == Retired {
		hubs = nil
	}
	return KeyStatus{Pin: h.pin(), Stage: h.Stage, KeyFile: keyFile(h.keyID()), BackedUp: h.BackedUp, Lacking: lacking(hubs, h.keyID())}
}

func (a *Authority) stragglers(ctx context.Context, ca pki.Fingerprint) ([]Straggler, error) {
	found := []Straggler{}
	for member, err := range a.config.Store.Members(ctx, ports.MemberFilter{CA: ca}) {
		if err != nil || len(found) == shownStragglers {
			return found, err
		}
		if !member.Barred() {
			found = append(found, Straggler{ID: member.ID, Name: member.Name, LastSeen: member.LastSeen().UTC()})
		}
	}
	return found, nil
}

// liveHubs lists this Hub first, as it is now, and the others as they last described themselves.
func (a *Authority) liveHubs(ctx context.Context) ([]ports.Node, error) {
	nodes, err := a.config.Store.Nodes(ctx)
	own := a.node()
	others := slices.DeleteFunc(nodes, func(n ports.Node) bool { return n.ID == own.ID || own.SeenAt.Sub(n.SeenAt) > liveFor })
	return append([]ports.Node{own}, others...), err
}

func lacking(hubs []ports.Node, key pki.Fingerprint) []string {
	names := []string{}
	for _, hub := range hubs {
		if !slices.Contains(hub.Keys, key) {
			names = append(names, cmp.Or(hub.Name, string(hub.ID)))
		}
	}
	return names
}
