package ca

import (
	"context"
	"slices"
	"strings"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// keyDocument is a shared document that lists signing keys.
type keyDocument interface{ signingKeys() []signingKey }

// purpose prepares, switches and retires the keys of type K, which the document D lists.
// Its fields are all that differs from one purpose to another.
type purpose[D keyDocument, K signingKey] struct {
	*SigningKeys
	// name is the purpose's word in commands and audit actions, and noun its word in messages.
	name, noun string
	doc        *state.Document[D]
	list       func(*D) *keyList[K]
	// replaced is the stage in which a switch leaves the old key.
	replaced Stage
	// activate adds to the document whatever must be stored together with a switch.
	activate func(doc *D, v *view, old, next K) error
	// checkUnused fails, with the fix given, while hosts depend on a key.
	checkUnused func(ctx context.Context, key K, fix string) error
}

func (p purpose[D, K]) event(by audit.Origin, verb, format string, args ...any) []audit.Event {
	return []audit.Event{by.Did(audit.Action(p.name+"."+verb), p.source.now(), format, args...)}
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
		return p.event(by, "prepare", "prepared the %s", next), nil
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
			return nil, fault.Usage.Errorf("nothing is prepared to switch to").Code(fault.Conflict).
				Hint("run `scout-hub %s prepare`; `scout-hub ca status` shows whether the switch was already made", p.name)
		}
		old, next := used.at(Current), prepared[0]
		if err := p.checkReady(ctx, next); err != nil {
			return nil, err
		}
		if err := p.activate(doc, v, old, next); err != nil {
			return nil, err
		}
		old.entry().Stage, next.entry().Stage = p.replaced, Current
		return p.event(by, "switch", "from the %s to the %s", old, next), nil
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
			} else if err := p.checkUnused(ctx, k, "wait for them, or revoke them; with --force each needs a new token"); err != nil {
				return nil, err
			}
			k.entry().Stage, events = Retired, append(events, p.event(by, "retire", how, k)...)
		}
		if len(events) == 0 {
			return nil, fault.Usage.Errorf("there is no such former %s to retire", p.noun).Code(fault.Conflict).
				Hint("only a %s that `scout-hub %s switch` has replaced can be retired; `scout-hub ca status` lists them", p.noun, p.name)
		}
		return events, nil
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
			return nil, fault.Usage.Errorf("somebody else has just changed the CAs or signers").Code(fault.Conflict).
				Hint("look at `scout-hub ca status`, and try again")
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
