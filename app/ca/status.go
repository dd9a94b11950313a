package ca

import (
	"context"
	"slices"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

const maxStragglers = 100

// Status describes the CAs, the signers and the live Hubs. CAs and signers are oldest first.
type Status struct {
	policy.Pins
	CAs      []IssuerStatus    `json:"cas"`
	Signers  []KeyStatus       `json:"signers"`
	Hubs     []ports.Node      `json:"hubs"`
	Warnings []message.Warning `json:"warnings"`
}

// KeyStatus describes a signing key.
type KeyStatus struct {
	Pin   pki.Fingerprint `json:"fingerprint"`
	Stage Stage           `json:"stage"`
	// KeyFile is within a Hub's data directory.
	KeyFile  string `json:"key_file"`
	BackedUp bool   `json:"backed_up"`
	// Lacking names the live Hubs that should be able to sign with the key, and cannot.
	Lacking []string `json:"hubs_lacking_key"`
}

// IssuerStatus describes a CA and the agents on it.
type IssuerStatus struct {
	KeyStatus
	Chain    pki.Chain `json:"chain_pem"`
	NotAfter time.Time `json:"not_after"`
	Agents   int       `json:"agents"`
	// Stragglers are the first of those agents, unless the CA is the current one.
	Stragglers []Straggler `json:"stragglers"`
	// LackingBundle counts the connected hosts whose exported bundle lacks it, while it replaces another.
	LackingBundle int `json:"hosts_lacking_bundle,omitempty"`
}

// Straggler is an agent that is not on the current CA.
type Straggler struct {
	ID       identity.AgentID `json:"agent_id"`
	Name     string           `json:"name"`
	LastSeen time.Time        `json:"last_seen"`
}

// Status reads the database, so every Hub gives the same answer, apart from its own warnings.
func (a *Authority) Status(ctx context.Context) (Status, error) {
	if err := a.load(ctx); err != nil {
		return Status{}, err
	}
	v, now := a.view(), a.now()
	hubs, err := a.Cluster.Live(ctx)
	if err != nil {
		return Status{}, err
	}
	counts, err := a.config.Store.Census(ctx, now, now)
	if err != nil {
		return Status{}, err
	}
	status := Status{Pins: v.pins(), Hubs: hubs, Warnings: a.allWarnings()}
	for _, k := range v.Signers {
		status.Signers = append(status.Signers, keyStatus(k, hubs))
	}
	for _, k := range v.CAs {
		ca := IssuerStatus{KeyStatus: keyStatus(k, hubs), Chain: k.Chain, NotAfter: k.Chain.NotAfter(), Agents: counts.ByCA[k.pin()], Stragglers: []Straggler{}}
		if k.Stage != Current && ca.Agents > 0 {
			if ca.Stragglers, err = a.stragglers(ctx, k.pin()); err != nil {
				return Status{}, err
			}
		}
		status.CAs = append(status.CAs, ca)
	}
	err = a.addLackingBundle(ctx, &status)
	return status, err
}

func keyStatus(k signingKey, hubs []ports.Node) KeyStatus {
	e := k.entry()
	status := KeyStatus{Pin: k.pin(), Stage: e.Stage, KeyFile: keyFile(e.id()), BackedUp: e.BackedUp, Lacking: []string{}}
	for _, hub := range hubs {
		if e.Stage != Retired && !slices.Contains(hub.Keys, e.id()) {
			status.Lacking = append(status.Lacking, hub.String())
		}
	}
	return status
}

func (a *Authority) stragglers(ctx context.Context, ca pki.Fingerprint) ([]Straggler, error) {
	found := []Straggler{}
	for agent, err := range a.config.Store.Members(ctx, ports.AgentFilter{CA: ca}) {
		if err != nil || len(found) == maxStragglers {
			return found, err
		}
		if !agent.IsRevoked() {
			found = append(found, Straggler{ID: agent.ID, Name: agent.Name, LastSeen: agent.LastSeen().UTC()})
		}
	}
	return found, nil
}
