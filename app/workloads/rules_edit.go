package workloads

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
)

// revokedKeptFor is how long the document remembers a --revoke, for a Hub that stopped before it could act.
const revokedKeptFor = span.Day

// EditOptions apply to any edit of the rules.
type EditOptions struct {
	// DryRun only reports what would change.
	DryRun bool `json:"dry_run,omitempty"`
	// Revoke also revokes the certificates that the edit withdraws.
	Revoke bool `json:"revoke,omitempty"`
}

// AddRequest adds a rule.
type AddRequest struct {
	Rule workload.Rule `json:"rule"`
	// Replace allows a different rule of that name to exist.
	Replace bool `json:"replace,omitempty"`
	EditOptions
}

// RemoveRequest removes a rule.
type RemoveRequest struct {
	Name workload.Name `json:"name"`
	EditOptions
}

// ApplyRequest replaces all rules. Its Version is ignored, so that an export can be applied as it is, at any time.
type ApplyRequest struct {
	workload.Rules
	EditOptions
}

// Add adds a rule. Adding the same rule again changes nothing.
func (r *Rules) Add(ctx context.Context, by audit.Origin, request AddRequest) (Outcome, error) {
	rule := request.Rule.WithDefaults()
	return r.edit(ctx, by, request.EditOptions, rule.Name, func(old workload.Rules) ([]workload.Rule, error) {
		if existing := old.Find(rule.Name); existing != nil && !request.Replace && !existing.Equal(&rule) {
			return nil, fault.Usage.Errorf("the workload %s exists, with another rule", rule.Name).Code(fault.Conflict).
				Hint("`scout-hub workload show %s` shows it, and --replace replaces it", rule.Name)
		}
		return append(without(old, rule.Name), rule), nil
	})
}

// Remove removes a rule. With Revoke, the rule may be gone already, if it has left certificates.
func (r *Rules) Remove(ctx context.Context, by audit.Origin, request RemoveRequest) (Outcome, error) {
	outcome, err := r.edit(ctx, by, request.EditOptions, request.Name, func(old workload.Rules) ([]workload.Rule, error) {
		return without(old, request.Name), nil
	})
	if err == nil && outcome.isEmpty() {
		return outcome, errNoSuchRule(request.Name)
	}
	return outcome, err
}

// Apply replaces all rules, or none.
func (r *Rules) Apply(ctx context.Context, by audit.Origin, request ApplyRequest) (Outcome, error) {
	if request.Rules.Rules == nil {
		return Outcome{}, fault.Usage.Errorf(`there is no list of "rules"`).Code(fault.Malformed).
			Hint(`give what "scout-hub workload export" prints; {"rules": []} removes every rule`)
	}
	return r.edit(ctx, by, request.EditOptions, "", func(workload.Rules) ([]workload.Rule, error) { return request.Rules.Rules, nil })
}

func without(rules workload.Rules, name workload.Name) []workload.Rule {
	return slices.DeleteFunc(slices.Clone(rules.Rules), func(rule workload.Rule) bool { return rule.Name == name })
}

func errNoSuchRule(name workload.Name) error {
	return fault.Usage.Errorf("no workload is named %.80q", name).Code(fault.NotFound).Hint("`scout-hub workload list` shows them")
}

// edit stores the rules that change returns. named is the one rule that the request is about, if there is one.
func (r *Rules) edit(
	ctx context.Context, by audit.Origin, options EditOptions, named workload.Name, change func(workload.Rules) ([]workload.Rule, error),
) (outcome Outcome, err error) {
	if err := errors.Join(r.names.Refresh(ctx), r.CatchUp(ctx)); err != nil {
		return outcome, err
	}
	// An earlier --revoke may be unfinished, and this edit would overwrite the note of it.
	if err := r.tell(ctx); err != nil {
		return outcome, err
	}
	err = r.document.Update(ctx, func(stored *rulesRecord) ([]audit.Event, error) {
		wanted, err := change(stored.Rules)
		if err != nil {
			return nil, err
		}
		next, err := workload.NewRules(wanted)
		if err != nil {
			return nil, err
		}
		if outcome, err = r.compare(ctx, stored.Rules, next); err != nil {
			return nil, err
		}
		next.Version = max(stored.Version+1, r.config.Now().UnixMilli())
		revoked := slices.Concat(outcome.Changed, outcome.Removed)
		// An operator who finds out later that a key is in the wrong hands repeats the command with --revoke.
		if options.Revoke && named != "" && len(revoked) == 0 {
			left, err := r.Withdrawn(ctx, next, []workload.Name{named})
			if err != nil {
				return nil, err
			}
			if outcome.RevokedEarlier = len(left); len(left) > 0 {
				revoked = append(revoked, named)
			}
		}
		if outcome.DryRun = options.DryRun; options.DryRun || outcome.isEmpty() {
			return nil, state.ErrUnchanged
		}
		// Keys are made last, so that a refused rule makes none. Removing needs none, and works on any Hub.
		if len(outcome.Added)+len(outcome.Changed) > 0 {
			if err := r.config.Hubs.Require(ctx, rulesFeature); err != nil {
				return nil, err
			}
			if err := r.config.MakeKeys(ctx, by); err != nil {
				return nil, err
			}
		}
		outcome.First = stored.Version == 0
		outcome.Version, stored.Rules = next.Version, next
		stored.noteRevoked(revoked, options.Revoke)
		events := r.events(by, outcome, next, options.Revoke)
		if outcome.RevokedEarlier > 0 {
			events = append(events, by.Did("workload.revoke", r.config.Now(), "%s: certificates that earlier edits withdrew: %d", named, outcome.RevokedEarlier))
		}
		return events, nil
	})
	if err != nil || options.DryRun {
		return outcome, err
	}
	if err := r.tell(ctx); err != nil && options.Revoke {
		return outcome, fault.KindOf(err).Errorf("the rules are stored, but their certificates are not revoked yet: %w", err).
			Hint("the Hub keeps trying")
	}
	return outcome, nil
}

func (s *rulesRecord) noteRevoked(names []workload.Name, revoke bool) {
	if s.Revoked == nil {
		s.Revoked = map[workload.Name]int64{}
	}
	maps.DeleteFunc(s.Revoked, func(_ workload.Name, version int64) bool { return version < s.Version-revokedKeptFor.Milliseconds() })
	for _, name := range names {
		if s.Revoked[name] = s.Version; !revoke {
			delete(s.Revoked, name)
		}
	}
}

func (r *Rules) events(by audit.Origin, outcome Outcome, next workload.Rules, revoke bool) (events []audit.Event) {
	now, suffix := r.config.Now(), ""
	if revoke {
		suffix = "; what it withdraws is revoked"
	}
	asJSON := func(name workload.Name) []byte {
		encoded, _ := json.Marshal(next.Find(name)) // text and numbers always encode
		return encoded
	}
	for _, name := range outcome.Added {
		events = append(events, by.Did("workload.add", now, "%s: %s", name, asJSON(name)))
	}
	for _, name := range outcome.Changed {
		events = append(events, by.Did("workload.change", now, "%s: %s%s", name, asJSON(name), suffix))
	}
	for _, name := range outcome.Removed {
		events = append(events, by.Did("workload.remove", now, "%s%s", name, suffix))
	}
	return events
}
