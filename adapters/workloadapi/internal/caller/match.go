package caller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"cyphers.example/scout/domain/workload"
)

// Verdict says whether a rule picks a caller.
type Verdict struct {
	Granted bool
	// Undecided means that the host could not tell. The rule then gives nothing.
	Undecided bool
	// needs is what the rule asks for, and detail is what stands in the way.
	needs  name
	detail string
}

// Reason says why a rule is not granted.
func (v Verdict) Reason() string {
	switch {
	case v.Granted:
		return ""
	case v.needs == name{}:
		return "it picks no callers"
	}
	return fmt.Sprintf("it is for the %s %s: %s", v.needs.kind, v.needs.text, v.detail)
}

// Match gives a verdict for each identity. Changed, which can be nil, is closed when the caller's unit may have changed.
func (c *Caller) Match(ctx context.Context, svids []workload.SVID) (verdicts []Verdict, changed <-chan struct{}) {
	verdicts = make([]Verdict, len(svids))
	var needUnit []int
	hasOthers := false
	for i := range svids {
		verdicts[i] = c.matchCredentials(ctx, svids[i].Callers)
		if verdicts[i].Granted && svids[i].Callers.Unit != "" {
			needUnit = append(needUnit, i)
		} else if verdicts[i].Granted {
			hasOthers = true
		}
	}
	if len(needUnit) == 0 {
		return verdicts, nil
	}
	unit := c.Unit(ctx, hasOthers)
	for _, i := range needUnit {
		verdicts[i] = unit.match(svids[i].Callers.Unit)
	}
	return verdicts, unit.Changed
}

func (u Unit) match(want string) Verdict {
	needs := name{"unit", want}
	switch {
	case u.Err != nil:
		return Verdict{Undecided: true, needs: needs, detail: u.Err.Error()}
	case u.Name != want:
		return Verdict{needs: needs, detail: cmp.Or(u.None, "the caller is in "+u.Name)}
	}
	return Verdict{Granted: true}
}

// matchCredentials leaves the unit out. With nothing set, a rule picks nobody.
func (c *Caller) matchCredentials(ctx context.Context, rule workload.Callers) Verdict {
	verdict := Verdict{Granted: rule != workload.Callers{}}
	if rule.User != "" {
		verdict = c.matchName(ctx, name{userKind, rule.User}, "the caller is another user", func(uid uint32) bool { return uid == c.UID })
	}
	if rule.Group != "" && verdict.Granted {
		verdict = c.matchName(ctx, name{groupKind, rule.Group}, "the caller is not in it",
			func(gid uint32) bool { return gid == c.GID || slices.Contains(c.Groups, gid) })
	}
	return verdict
}

func (c *Caller) matchName(ctx context.Context, n name, otherwise string, has func(uint32) bool) Verdict {
	switch id, err := c.host.resolve(ctx, n); {
	case errors.Is(err, errUnknownName):
		return Verdict{needs: n, detail: "this host has none of that name"}
	case err != nil:
		return Verdict{Undecided: true, needs: n, detail: "cannot look it up: " + err.Error()}
	case !has(id):
		return Verdict{needs: n, detail: otherwise}
	}
	return Verdict{Granted: true}
}
