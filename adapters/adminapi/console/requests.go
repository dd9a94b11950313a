package console

import (
	"cmp"
	"slices"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/lineage"
)

type requests struct {
	Groups    []*requestGroup
	Approvals lineage.PCRApprovals
	// LeftOut counts the hosts that are in no group, past maxShownRows of them.
	LeftOut int
}

// requestGroup is the hosts that proved the same PCR values.
type requestGroup struct {
	Digest attest.PCRDigest
	Values attest.PCRValues
	Agents []enrollment.WaitingAgent
	// Covered counts those of Count that an approval of the values would let back.
	Count, Covered int
}

// Explain says why a host waits.
func (requests) Explain(reason lineage.ReturnReason) string {
	return cmp.Or(map[lineage.ReturnReason]string{
		lineage.PCRsChanged:      "Its PCR values changed",
		lineage.OldKeyUnproven:   "It cannot prove its old key, as after the TPM was cleared",
		lineage.OldKeyNotCurrent: "Its old certificate has ended",
		lineage.SelectionUnknown: "Its old key was bound to no known PCRs",
		lineage.SelectionDiffers: "It asks for other PCRs than before",
	}[reason], string(reason))
}

func requestsPage(v *visit) (page, error) {
	approved, err := call(v, wire.ListPCRApprovals, wire.None{})
	if err != nil {
		return page{}, err
	}
	shown, rows := requests{Approvals: approved.Approvals}, 0
	for agent, err := range client.Stream(v.ctx, v.hub, wire.ListRequests, wire.None{}) {
		if err != nil {
			return page{}, err
		}
		i := slices.IndexFunc(shown.Groups, func(g *requestGroup) bool { return g.Digest == agent.Digest })
		if i < 0 && len(shown.Groups) == maxShownRows {
			shown.LeftOut++
			continue
		} else if i < 0 {
			i, shown.Groups = len(shown.Groups), append(shown.Groups, &requestGroup{Digest: agent.Digest, Values: agent.Values})
		}
		group := shown.Groups[i]
		if group.Count++; agent.Reason == lineage.PCRsChanged && !agent.Approved {
			group.Covered++
		}
		if rows++; rows <= maxShownRows || len(group.Agents) == 0 {
			group.Agents = append(group.Agents, agent)
		}
	}
	for _, group := range shown.Groups {
		slices.SortFunc(group.Agents, func(a, b enrollment.WaitingAgent) int { return cmp.Compare(a.Name, b.Name) })
	}
	slices.SortStableFunc(shown.Groups, func(a, b *requestGroup) int { return b.Count - a.Count })
	return page{Template: "requests", Title: "Requests", Section: "requests", Data: shown, Refresh: 5}, nil
}
