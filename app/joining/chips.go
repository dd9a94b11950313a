package joining

import (
	"context"
	"maps"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
)

// ChipsRequest lists chips under a rule, or takes them off its list.
type ChipsRequest struct {
	Rule  lineage.JoinRule  `json:"rule"`
	Chips []join.ListedChip `json:"chips"`
}

// ChipsOutcome says how many entries a request changed, and how many the rule now has.
type ChipsOutcome struct {
	Changed   int `json:"changed"`
	ChipCount int `json:"chip_count"`
}

// Allow lists all the chips or none. One that is listed already gets the new name and labels.
func (s *Service) Allow(ctx context.Context, by audit.Origin, request ChipsRequest) (ChipsOutcome, error) {
	return s.editChips(ctx, request, func(rule storedRule, chip join.ListedChip) (*audit.Event, error) {
		if err := rule.CheckChip(chip); err != nil {
			return nil, fault.Usage.Errorf("the chip %s: %w", chip.Chip, err)
		}
		if old, listed := rule.Chips[chip.Chip]; listed && old.Name == chip.Name && maps.Equal(old.Labels, chip.Labels) {
			return nil, nil
		}
		binding := lineage.Binding{Name: chip.Name, Labels: chip.Labels}
		rule.Chips[chip.Chip] = binding
		return new(by.Did("join.allow", s.config.Now(), "%s: the TPM %s, assigning %s", rule.Name, chip.Chip, lineage.Edit{Binding: binding})), nil
	})
}

// Disallow takes all the chips off the list, or none. Their agents stay enrolled.
func (s *Service) Disallow(ctx context.Context, by audit.Origin, request ChipsRequest) (ChipsOutcome, error) {
	return s.editChips(ctx, request, func(rule storedRule, chip join.ListedChip) (*audit.Event, error) {
		if _, listed := rule.Chips[chip.Chip]; !listed {
			return nil, fault.Usage.Errorf("the rule %s does not list the chip %s", rule.Name, chip.Chip).Code(fault.NotFound).
				Hint("nothing was changed; `scout-hub join show %s` shows its chips", rule.Name)
		}
		delete(rule.Chips, chip.Chip)
		return new(by.Did("join.disallow", s.config.Now(), "%s: the TPM %s", rule.Name, chip.Chip)), nil
	})
}

// editChips calls edit for each chip. It returns no event for one that it leaves as it is.
func (s *Service) editChips(ctx context.Context, request ChipsRequest, edit func(storedRule, join.ListedChip) (*audit.Event, error)) (outcome ChipsOutcome, _ error) {
	err := s.document.Update(ctx, func(r *record) (events []audit.Event, _ error) {
		rule, exists := r.Rules[request.Rule]
		switch {
		case !exists:
			return nil, errNoSuchRule(request.Rule)
		case !rule.TPM:
			return nil, fault.Usage.Errorf("the join rule %s takes OIDC tokens, and lists no chips", rule.Name).Code(fault.Conflict).
				Hint("add a rule for them with `scout-hub join add NAME --tpm`")
		case rule.Chips == nil:
			rule.Chips = map[attest.Chip]lineage.Binding{}
			r.Rules[rule.Name] = rule
		}
		for _, chip := range request.Chips {
			if event, err := edit(rule, chip); err != nil {
				return nil, err
			} else if event != nil {
				events = append(events, *event)
			}
		}
		if outcome = (ChipsOutcome{len(events), len(rule.Chips)}); len(events) == 0 {
			return nil, state.ErrUnchanged
		}
		return events, r.checkChipCount()
	})
	return outcome, err
}

func (r *record) checkChipCount() error {
	count := 0
	for _, rule := range r.Rules {
		count += len(rule.Chips)
	}
	if count > join.MaxChips {
		return fault.Usage.Errorf("that would list %d chips, and the limit is %d", count, join.MaxChips).Code(fault.TooLarge).
			Hint("disallow those that have joined: their agents stay enrolled")
	}
	return nil
}
