package workloads

import (
	"context"
	"errors"
	"sync"

	"cyphers.example/scout/app/auditlog"
	"cyphers.example/scout/app/records"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
)

const maxCachedReceipts = 1024

// ReceiptSigner is the policy signer.
type ReceiptSigner interface {
	Pins() policy.Pins
	SignReceipt(policy.Receipt) (policy.SignedReceipt, error)
	VerifyReceipt(policy.SignedReceipt) (policy.Receipt, error)
}

// Receipts gives hosts proof of their assignments, and takes it back after a restore.
type Receipts struct {
	*Assignments
	Signer   ReceiptSigner
	Refusals *auditlog.Refusals

	mu sync.Mutex
	// cache keeps a host that asks in a loop from occupying the signer's device.
	cache map[receiptKey]policy.SignedReceipt
}

type receiptKey struct {
	agent   identity.AgentID
	version int64
	signer  pki.Fingerprint
}

// Exchange restores what an admitted agent's receipt says, if the database has lost that, and returns the agent's
// current receipt. A receipt that does not count is audited, and is no error.
func (r *Receipts) Exchange(ctx context.Context, agent lineage.Agent, from audit.Origin, held policy.SignedReceipt) (policy.SignedReceipt, error) {
	if held != "" {
		var err error
		if agent, err = r.restore(ctx, agent, from, held); err != nil {
			return "", err
		}
	}
	if agent.AssignmentsVersion() == 0 {
		return "", nil
	}
	return r.receiptFor(agent)
}

func (r *Receipts) restore(ctx context.Context, agent lineage.Agent, from audit.Origin, held policy.SignedReceipt) (lineage.Agent, error) {
	restores, err := state.ReadRestores(ctx, r.Store)
	if err != nil {
		return agent, err
	}
	if err := r.Rules.CatchUp(ctx); err != nil {
		return agent, err
	}
	receipt, refusal := r.Signer.VerifyReceipt(held)
	if refusal == nil {
		err = records.Decide(ctx, r.Store, agent.ID, pki.Serial{}, func(record *lineage.AgentRecord) error {
			switch current := record.Agent.AssignmentsVersion(); {
			case receipt.Agent != agent.ID:
				refusal = errors.New("it is another agent's")
			case receipt.Version == current: // a repeat, after a lost reply
			case receipt.Version < current:
				refusal = errors.New("the agent has a later assignment")
			case !restores.Lost(receipt.Version):
				refusal = errors.New("its date is not between a backup and its restore")
			default:
				before := record.Agent
				if refusal = record.RestoreAssignments(receipt.Assigned, receipt.Assignment, from, r.Now()); refusal == nil {
					r.Rules.revokeLost(record, before, r.Now()) // the restore has lost that revocation too
				}
			}
			agent = record.Agent
			return nil
		})
	}
	if refusal != nil {
		r.Refusals.Count(from.Did("agent.refuse_receipt", r.Now(), "%v", refusal).About(agent.ID))
	}
	return agent, err
}

func (r *Receipts) receiptFor(agent lineage.Agent) (policy.SignedReceipt, error) {
	key := receiptKey{agent.ID, agent.AssignmentsVersion(), r.Signer.Pins().Signer}
	r.mu.Lock()
	signed, cached := r.cache[key]
	r.mu.Unlock()
	if cached {
		return signed, nil
	}
	signed, err := r.Signer.SignReceipt(policy.Receipt{
		Agent: agent.ID, Assigned: agent.Bound, Assignment: lineage.Assignment{Version: key.version, Location: agent.Assignment.Location},
	})
	if err != nil {
		return "", err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cache == nil || len(r.cache) >= maxCachedReceipts {
		r.cache = map[receiptKey]policy.SignedReceipt{}
	}
	r.cache[key] = signed
	return signed, nil
}
