package workloadapi

import (
	"context"

	"cyphers.example/scout/adapters/workloadapi/internal/wire"
)

// describe answers any caller. Of a rule that is not the caller's, it tells only the name and what does not match.
func (s *Server) describe(ctx context.Context, _ *wire.Empty) (*wire.Description, error) {
	v, err := s.look(ctx)
	if err != nil {
		return nil, err
	}
	peer := connOf(ctx).caller
	unit := peer.Unit(ctx, true)
	d := &wire.Description{Uid: peer.UID, Gid: peer.GID, Groups: peer.Groups, Pid: peer.PID, Unit: unit.Name, NoUnit: unit.None}
	if unit.Err != nil {
		d.NoUnit = unit.Err.Error()
	}
	for i, verdict := range v.verdicts {
		svid := v.SVIDs[i]
		rule := &wire.Rule{Name: string(svid.Name), Outcome: wire.Rule_REFUSED, Reason: verdict.Reason()}
		switch {
		case verdict.Undecided:
			rule.Outcome = wire.Rule_UNDECIDED
		case verdict.Granted:
			rule.Outcome, rule.SpiffeId, rule.Dns = wire.Rule_GRANTED, svid.ID.String(), svid.DNS
			if v.svids[i] != nil {
				rule.NotAfter = svid.Chain[0].NotAfter.Unix()
			}
		}
		d.Rules = append(d.Rules, rule)
	}
	return d, nil
}
