package enrollment

import (
	"context"
	"iter"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/records"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// An older Hub would not withdraw a request when the old key is used.
var returnsFeature = cluster.Feature{Name: "`agent approve`", Level: 5}

// returnStore is what returns by chip need of the database, beside Store.
type returnStore interface {
	ports.Documents
	ports.ReturnRequests
	Members(ctx context.Context, filter ports.AgentFilter) iter.Seq2[ports.RegistryEntry, error]
}

func (s *Service) returnStore() (returnStore, error) {
	store, ok := s.Store.(returnStore)
	if !ok {
		return nil, fault.Internal.Errorf("this Hub's store keeps no requests to come back")
	}
	return store, nil
}

// WaitingAgent is an agent with its request to come back.
type WaitingAgent struct {
	ID   identity.AgentID `json:"agent_id"`
	Name string           `json:"name"`
	lineage.ReturnRequest
	// Approved says that the host comes back when it next asks.
	Approved bool `json:"approved"`
}

// Waiting lists the agents that have asked to come back.
func (s *Service) Waiting(ctx context.Context) iter.Seq2[WaitingAgent, error] {
	return func(yield func(WaitingAgent, error) bool) {
		approvals, err := s.PCRApprovals(ctx)
		if err != nil {
			yield(WaitingAgent{}, err)
			return
		}
		store, _ := s.returnStore() // PCRApprovals has checked it
		for agent, err := range store.Returning(ctx) {
			if err != nil {
				yield(WaitingAgent{}, err)
				return
			}
			request := *agent.Return
			approved := request.Approved(s.Now()) || request.CoveredBy(approvals, s.Now())
			if !yield(WaitingAgent{agent.ID, agent.Name, request, approved}, nil) {
				return
			}
		}
	}
}

// ApproveReturn lets an agent back with the key of its request. A key that is given must be that one.
func (s *Service) ApproveReturn(ctx context.Context, by audit.Origin, id identity.AgentID, key pki.Fingerprint) error {
	if err := s.requireReturns(ctx); err != nil {
		return err
	}
	return records.Decide(ctx, s.Store, id, pki.Serial{}, func(record *lineage.AgentRecord) error {
		return record.ApproveReturn(key, by, s.Now())
	})
}

func (s *Service) requireReturns(ctx context.Context) error {
	if s.Hubs == nil {
		return nil
	}
	return s.Hubs.Require(ctx, returnsFeature)
}

// PCRApprovalRequest approves PCR values for a time, or cancels their approval.
type PCRApprovalRequest struct {
	Digest attest.PCRDigest `json:"pcr_digest"`
	For    span.Span        `json:"for,omitzero"`
	Cancel bool             `json:"cancel,omitempty"`
}

type approvalsDocument struct {
	Approvals lineage.PCRApprovals `json:"approvals"`
}

// openApprovals reads them afresh, so that a cancellation holds on every Hub at once.
func (s *Service) openApprovals(ctx context.Context) (*state.Document[approvalsDocument], error) {
	store, err := s.returnStore()
	if err != nil {
		return nil, err
	}
	return state.Open(ctx, store, ports.PCRApprovalsDocument, func() approvalsDocument { return approvalsDocument{} })
}

// PCRApprovals lists those in force.
func (s *Service) PCRApprovals(ctx context.Context) (lineage.PCRApprovals, error) {
	document, err := s.openApprovals(ctx)
	if err != nil {
		return nil, err
	}
	return document.Get().Approvals.InForce(s.Now()), nil
}

// ApprovePCRs returns the approvals that are in force afterwards.
func (s *Service) ApprovePCRs(ctx context.Context, by audit.Origin, request PCRApprovalRequest) (lineage.PCRApprovals, error) {
	document, err := s.openApprovals(ctx)
	if err == nil && !request.Cancel {
		err = s.requireReturns(ctx)
	}
	if err != nil {
		return nil, err
	}
	err = document.Update(ctx, func(d *approvalsDocument) (_ []audit.Event, err error) {
		var event audit.Event
		if request.Cancel {
			event, err = d.Approvals.Cancel(request.Digest, by, s.Now())
		} else {
			event, err = d.Approvals.Approve(request.Digest, request.For, by, s.Now())
		}
		return []audit.Event{event}, err
	})
	return document.Get().Approvals, err
}
