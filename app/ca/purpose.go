package ca

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// keyDocument is a shared document that lists signing keys.
type keyDocument interface {
	signingKeys() []signingKey
	// otherKeys are those of the other documents.
	otherKeys(v *view) []signingKey
}

var errKeysChanged = fault.Usage.Errorf("somebody else has just changed the signing keys").Code(fault.Conflict).
	Hint("look at `scout-hub key list`, and try again")

// purpose prepares, switches and retires the keys of type K, which the document D lists.
// Its fields are all that differs from one purpose to another.
type purpose[D keyDocument, K signingKey] struct {
	*SigningKeys
	// name is the purpose's word in commands and audit actions, and noun its word in messages.
	name Purpose
	noun string
	doc  *state.Document[D]
	list func(*D) *keyList[K]
	// replaced is the stage in which a switch leaves the old key.
	replaced Stage
	// activate adds to the document whatever must be stored together with a switch. The first key has no old one.
	activate func(ctx context.Context, doc *D, v *view, old, next K) error
	// checkUnused fails, with the fix given, while hosts depend on a key.
	checkUnused func(ctx context.Context, key K, fix string) error
	retireFix   string
	// publish, if set, adds to the document whatever must be stored when a key joins or leaves it.
	publish func(ctx context.Context, doc *D) error
	// forced says that the operator has waived a check of the switch.
	forced bool
}

// commands returns the command for a verb, and the one that lists the keys.
func (p purpose[D, K]) commands(verb string) (command, list string) {
	if p.name == ForCA || p.name == ForSigner {
		return fmt.Sprintf("`scout-hub %s %s`", p.name, verb), "`scout-hub ca status`"
	}
	return fmt.Sprintf("`scout-hub key %s %s`", verb, p.name), "`scout-hub key list`"
}

func (p purpose[D, K]) published(ctx context.Context, doc *D) error {
	if p.publish == nil {
		return nil
	}
	return p.publish(ctx, doc)
}

// checkApart keeps the workloads' keys and the Hub's own out of each other's chains, so that no workload can pose as a Hub or a host.
func checkApart(next signingKey, others []signingKey) error {
	for _, k := range others {
		if k.entry().id() == next.entry().id() || k.chain().HasKey(next.entry().Key.PublicKey) || next.chain().HasKey(k.entry().Key.PublicKey) {
			return fault.Usage.Errorf("the %s and the %s %s share a key, or one is above the other", next, k.entry().Stage, k).Code(fault.Conflict).
				Hint("a key serves one purpose: use a new one, in a CA that is beside the other and not above or below it")
		}
	}
	return nil
}

func (p purpose[D, K]) event(by audit.Origin, verb, format string, args ...any) []audit.Event {
	return []audit.Event{by.Did(audit.Action(string(p.name)+"."+verb), p.source.now(), format, args...)}
}

// update stores an edit, and shows it on this Hub before the operator gets the reply.
func (p purpose[D, K]) update(ctx context.Context, edit func(*D) ([]audit.Event, error)) error {
	err := p.doc.Update(ctx, edit)
	if err == nil {
		_ = p.refresh(ctx) // the edit is stored, and the next refresh loads it
	}
	return err
}

// prepare makes a key the next one, in place of any that was prepared before.
func (p purpose[D, K]) prepare(ctx context.Context, by audit.Origin, next K, private ports.Key) error {
	return p.update(ctx, func(doc *D) ([]audit.Event, error) {
		used, prepared := p.list(doc).split()
		if slices.ContainsFunc((*doc).signingKeys(), func(k signingKey) bool {
			return k.entry().id() == next.entry().id() && !slices.Contains(prepared.all(), k)
		}) {
			return nil, fault.Usage.Errorf("the key of the %s has been used before, by a CA or a signer of this deployment", next).
				Code(fault.Conflict).Hint("use a new key: hosts never go back to one that was replaced")
		}
		if err := p.source.load(ctx); err != nil {
			return nil, err
		}
		if err := checkApart(next, (*doc).otherKeys(p.source.view())); err != nil {
			return nil, err
		}
		if len(prepared) > 0 && prepared[0].pin() != next.pin() {
			if err := p.checkUnused(ctx, prepared[0], "switch to it first, or revoke them"); err != nil {
				return nil, err
			}
		}
		// The key is saved first, so that the database never names one that no Hub has.
		if err := saveKey(p.ring, private); err != nil {
			return nil, err
		}
		if len(prepared) > 0 && prepared[0].content() == next.content() {
			return nil, state.ErrUnchanged
		}
		*p.list(doc) = slices.Concat(used, keyList[K]{next})
		return p.event(by, "prepare", "prepared the %s", next), p.published(ctx, doc)
	})
}

// switchKey makes the prepared key the current one.
func (p purpose[D, K]) switchKey(ctx context.Context, by audit.Origin) error {
	return p.update(ctx, func(doc *D) ([]audit.Event, error) {
		v, err := p.viewOf(ctx, *doc)
		if err != nil {
			return nil, err
		}
		used, prepared := p.list(doc).split()
		if len(prepared) == 0 {
			prepare, list := p.commands("prepare")
			return nil, fault.Usage.Errorf("nothing is prepared to switch to").Code(fault.Conflict).
				Hint("run %s; %s shows whether the switch was already made", prepare, list)
		}
		old, next := used.at(Current), prepared[0]
		// The other document may have changed at the moment of the prepare.
		if err := checkApart(next, (*doc).otherKeys(v)); err != nil {
			return nil, err
		}
		if err := p.checkReady(ctx, next); err != nil {
			return nil, err
		}
		if err := p.activate(ctx, doc, v, old, next); err != nil {
			return nil, err
		}
		how := "to the " + next.String()
		if next.entry().Stage = Current; len(used) > 0 {
			old.entry().Stage, how = p.replaced, fmt.Sprintf("from the %s %s", old, how)
		}
		if p.forced {
			how += " by force"
		}
		return p.event(by, "switch", "%s", how), nil
	})
}

// retire stops the use of a former key, or with a zero pin of all former keys.
func (p purpose[D, K]) retire(ctx context.Context, by audit.Origin, pin pki.Fingerprint, force bool) error {
	return p.update(ctx, func(doc *D) (events []audit.Event, err error) {
		for _, k := range *p.list(doc) {
			if k.entry().Stage != Former || !pin.IsZero() && k.pin() != pin {
				continue
			}
			how := "retired the %s"
			if force {
				how += " by force"
			} else if err := p.checkUnused(ctx, k, p.retireFix); err != nil {
				return nil, err
			}
			k.entry().Stage, events = Retired, append(events, p.event(by, "retire", how, k)...)
		}
		if len(events) == 0 {
			command, list := p.commands("switch")
			return nil, fault.Usage.Errorf("there is no such former %s to retire", p.noun).Code(fault.Conflict).
				Hint("only a %s that %s has replaced can be retired; %s lists them", p.noun, command, list)
		}
		return events, p.published(ctx, doc)
	})
}

// viewOf returns a view that agrees with a document on every key, and tests this Hub's keys.
func (s *SigningKeys) viewOf(ctx context.Context, doc keyDocument) (*view, error) {
	if err := s.source.load(ctx); err != nil {
		return nil, err
	}
	v := s.source.view()
	for _, k := range doc.signingKeys() {
		if !slices.ContainsFunc(v.signingKeys(), func(other signingKey) bool {
			return other.entry().Stage == k.entry().Stage && other.content() == k.content()
		}) {
			return nil, errKeysChanged
		}
	}
	s.checkKeys(ctx, v.keys)
	return v, nil
}

// checkReady names everything that a switch still waits for.
func (s *SigningKeys) checkReady(ctx context.Context, next signingKey) error {
	hubs, err := s.hubs.Live(ctx)
	if err != nil {
		return err
	}
	var causes, fixes []string
	status := keyStatus(next, hubs)
	if len(status.Lacking) > 0 {
		causes = append(causes, "these Hubs cannot sign with its key: "+strings.Join(status.Lacking, ", "))
		fixes = append(fixes, "copy "+status.KeyFile+" into their data directories, and see their logs")
	}
	if !status.BackedUp {
		causes, fixes = append(causes, "no backup holds it"), append(fixes, "run `scout-hub backup FILE`")
	}
	if len(causes) == 0 {
		return nil
	}
	return fault.Usage.Errorf("cannot switch to the %s yet: %s", next, strings.Join(causes, "; ")).
		Code(fault.Conflict).Hint("%s", strings.Join(fixes, "; "))
}
