package server

import (
	"context"
	"iter"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
)

func (s Services) returnRoutes(t *table) {
	stream(t, wire.ListRequests, func(ctx context.Context, _ caller, _ wire.None) iter.Seq2[enrollment.WaitingAgent, error] {
		return s.Enrollment.Waiting(ctx)
	})
	call(t, wire.ApproveAgent, func(ctx context.Context, who caller, in wire.AgentApproval) (fleet.Agent, error) {
		id, err := s.Fleet.ResolveToAssign(ctx, in.Agent)
		if err != nil {
			return fleet.Agent{}, err
		}
		if err := s.Enrollment.ApproveReturn(ctx, who.Origin, id, in.Key); err != nil {
			return fleet.Agent{}, err
		}
		return s.Fleet.Describe(ctx, string(id))
	})
	call(t, wire.ListPCRApprovals, func(ctx context.Context, _ caller, _ wire.None) (wire.PCRApprovals, error) {
		approvals, err := s.Enrollment.PCRApprovals(ctx)
		return wire.PCRApprovals{Approvals: approvals}, err
	})
	call(t, wire.ApprovePCRs, func(ctx context.Context, who caller, in enrollment.PCRApprovalRequest) (wire.PCRApprovals, error) {
		approvals, err := s.Enrollment.ApprovePCRs(ctx, who.Origin, in)
		return wire.PCRApprovals{Approvals: approvals}, err
	})
}
