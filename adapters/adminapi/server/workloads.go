package server

import (
	"context"
	"net/http"
	"slices"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/workload"
)

func (s Services) workloadRoutes(t *table) {
	call(t, wire.ListWorkloads, func(ctx context.Context, _ caller, _ wire.None) (workload.Rules, error) {
		return s.Rules.Export(ctx)
	})
	call(t, wire.ShowWorkload, func(ctx context.Context, _ caller, in wire.WorkloadName) (workloads.Details, error) {
		details, err := s.Rules.Show(ctx, in.Name)
		return details.First(in.Limit), err
	})
	call(t, wire.ListAgentWorkloads, func(ctx context.Context, _ caller, in wire.AgentName) ([]workloads.Holder, error) {
		entry, err := s.Fleet.Resolve(ctx, in.Agent)
		if err != nil {
			return nil, err
		}
		return s.Rules.Of(ctx, entry.Agent)
	})
	call(t, wire.AddWorkload, func(ctx context.Context, who caller, in workloads.AddRequest) (workloads.Outcome, error) {
		return s.withOpenEnrollers(s.Rules.Add(ctx, who.Origin, in))
	})
	call(t, wire.RemoveWorkload, func(ctx context.Context, who caller, in workloads.RemoveRequest) (workloads.Outcome, error) {
		return s.Rules.Remove(ctx, who.Origin, in)
	})
	call(t, wire.ApplyWorkloads, func(ctx context.Context, who caller, in workloads.ApplyRequest) (workloads.Outcome, error) {
		return s.withOpenEnrollers(s.Rules.Apply(ctx, who.Origin, in))
	})
	call(t, wire.SetAgent, func(ctx context.Context, who caller, in wire.AgentEdit) (fleet.Agent, error) {
		id, err := s.Fleet.ResolveToAssign(ctx, in.Agent)
		if err != nil {
			return fleet.Agent{}, err
		}
		if err := s.Assignments.Set(ctx, who.Origin, id, in.Edit); err != nil {
			return fleet.Agent{}, err
		}
		return s.Fleet.Describe(ctx, string(id))
	})
}

func (s Services) withOpenEnrollers(outcome workloads.Outcome, err error) (workloads.Outcome, error) {
	if len(outcome.Added)+len(outcome.Changed) > 0 {
		outcome.OpenEnrollers = s.Auth.OpenEnrollers()
	}
	return outcome, err
}

// hasLargeBody picks the requests whose body may pass maxBody. That is read only once an admin has logged in.
func hasLargeBody(r *http.Request) bool {
	return r.Method == http.MethodPost && slices.Contains([]string{wire.ApplyWorkloads.Path, wire.AllowChips.Path, wire.DisallowChips.Path}, r.URL.Path)
}

func bodyLimit(r *http.Request) int64 {
	if hasLargeBody(r) {
		return wire.MaxApply
	}
	return maxBody
}
