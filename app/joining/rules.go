// Package joining keeps what operators decide about joining: the rules, their chips, and the bars.
package joining

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

const rulesDocument ports.DocumentName = "join"

// An older Hub would rotate a joined host into a certificate that names no instance.
var feature = cluster.Feature{Name: "join rules", Level: 4}

// Store is what joining needs of the database.
type Store interface {
	ports.Documents
	ports.Registry
	ports.Instances
	ports.Bars
	ports.RunningTime
	DocumentVersion(ctx context.Context, name ports.DocumentName) (int64, error)
}

// Config holds the dependencies of a Service. All are required.
type Config struct {
	Store    Store
	Verifier ports.OIDCVerifier
	Hubs     *cluster.Hubs
	Fleet    Fleet
	Now      func() time.Time
}

// Fleet is what joining needs of the connected agents.
type Fleet interface {
	// Forget prunes the agents of a rule that have been unseen for a time.
	Forget(ctx context.Context, rule lineage.JoinRule, unseen span.Span) error
	Connected(agent lineage.Agent) bool
}

// Service keeps the deployment's join rules.
type Service struct {
	config   Config
	document *state.Document[record]
	loading  sync.Mutex
}

type record struct {
	Rules map[lineage.JoinRule]storedRule `json:"rules"`
}

type storedRule struct {
	join.Rule
	Chips map[attest.Chip]lineage.Binding `json:"chips,omitempty"`
}

func (r storedRule) listed(chip attest.Chip) join.ListedChip {
	if binding, ok := r.Chips[chip]; ok {
		return join.ListedChip{Chip: chip, Name: binding.Name, Labels: binding.Labels}
	}
	return join.ListedChip{}
}

// Open reads the rules. The caller runs Run.
func Open(ctx context.Context, config Config) (*Service, error) {
	document, err := state.Open(ctx, config.Store, rulesDocument, func() record { return record{Rules: map[lineage.JoinRule]storedRule{}} })
	return &Service{config: config, document: document}, err
}

// rules returns the stored rules, so that a removal counts on every Hub at once. They must not be changed.
func (s *Service) rules(ctx context.Context) (map[lineage.JoinRule]storedRule, error) {
	stored, err := s.config.Store.DocumentVersion(ctx, rulesDocument)
	if err != nil || stored == 0 {
		return nil, err
	}
	if stored != s.document.Version() {
		// The document may be large, so of many requests only one reads it.
		s.loading.Lock()
		defer s.loading.Unlock()
		if stored != s.document.Version() {
			err = s.document.Refresh(ctx)
		}
	}
	return s.document.Get().Rules, err
}

// Summary is a rule, with the number of its chips.
type Summary struct {
	join.Rule
	ChipCount int `json:"chip_count"`
}

func (r storedRule) summary() Summary { return Summary{r.Rule, len(r.Chips)} }

// Details is a rule with its chips, in the order of their hashes.
type Details struct {
	Summary
	Chips []join.ListedChip `json:"chips"`
}

// List returns the rules, by name.
func (s *Service) List(ctx context.Context) ([]Summary, error) {
	rules, err := s.rules(ctx)
	list := []Summary{}
	for _, name := range slices.Sorted(maps.Keys(rules)) {
		list = append(list, rules[name].summary())
	}
	return list, err
}

// Show returns one rule.
func (s *Service) Show(ctx context.Context, name lineage.JoinRule) (Details, error) {
	rules, err := s.rules(ctx)
	if err != nil {
		return Details{}, err
	}
	rule, ok := rules[name]
	if !ok {
		return Details{}, errNoSuchRule(name)
	}
	details := Details{rule.summary(), []join.ListedChip{}}
	for chip := range rule.Chips {
		details.Chips = append(details.Chips, rule.listed(chip))
	}
	slices.SortFunc(details.Chips, func(a, b join.ListedChip) int { return strings.Compare(a.Chip.Hex(), b.Chip.Hex()) })
	return details, nil
}

// AddRequest adds a rule.
type AddRequest struct {
	Rule join.Rule `json:"rule"`
	// Replace allows a different rule of that name to exist. A rule for TPMs then keeps its chips.
	Replace bool `json:"replace,omitempty"`
}

// Add adds a rule. Adding the same rule again changes nothing.
func (s *Service) Add(ctx context.Context, by audit.Origin, request AddRequest) (added Summary, _ error) {
	rule := request.Rule
	if len(rule.Assigns.Labels) == 0 {
		rule.Assigns.Labels = nil // as it is stored
	}
	if err := s.checkRule(ctx, rule); err != nil {
		return added, err
	}
	err := s.document.Update(ctx, func(r *record) ([]audit.Event, error) {
		old, exists := r.Rules[rule.Name]
		next := storedRule{Rule: rule}
		if rule.TPM {
			next.Chips = old.Chips
		}
		switch added = next.summary(); {
		case exists && reflect.DeepEqual(old.Rule, rule):
			return nil, state.ErrUnchanged
		case exists && !request.Replace:
			return nil, fault.Usage.Errorf("the join rule %s exists, and differs", rule.Name).Code(fault.Conflict).
				Hint("`scout-hub join show %s` shows it, and --replace replaces it", rule.Name)
		case !exists && len(r.Rules) >= join.MaxRules:
			return nil, fault.Usage.Errorf("there are %d join rules, which is the limit", join.MaxRules).Code(fault.TooLarge).Hint("remove one")
		}
		for chip := range next.Chips {
			if err := rule.CheckChip(next.listed(chip)); err != nil {
				return nil, fault.Usage.Errorf("with the chip %s: %w", chip, err)
			}
		}
		r.Rules[rule.Name] = next
		return []audit.Event{by.Did("join.add", s.config.Now(), "%s: %s", rule.Name, rule)}, nil
	})
	return added, err
}

func (s *Service) checkRule(ctx context.Context, rule join.Rule) error {
	if err := rule.Check(); err != nil {
		return err
	}
	if rule.OIDC != nil && rule.OIDC.JWKS != "" {
		if err := s.config.Verifier.CheckJWKS(rule.OIDC.JWKS); err != nil {
			return err
		}
	}
	return s.config.Hubs.Require(ctx, feature)
}

// Remove removes a rule and its chips. Its agents stay enrolled.
func (s *Service) Remove(ctx context.Context, by audit.Origin, name lineage.JoinRule) (removed Summary, _ error) {
	err := s.document.Update(ctx, func(r *record) ([]audit.Event, error) {
		rule, exists := r.Rules[name]
		if !exists {
			return nil, errNoSuchRule(name)
		}
		removed = rule.summary()
		delete(r.Rules, name)
		return []audit.Event{by.Did("join.remove", s.config.Now(), "%s", name)}, nil
	})
	return removed, err
}

func errNoSuchRule(name lineage.JoinRule) error {
	return fault.Usage.Errorf("there is no join rule %.80q", name).Code(fault.NotFound).Hint("`scout-hub join list` shows them")
}
