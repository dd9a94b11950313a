package ca

import (
	"context"
	"errors"
	"slices"
	"strings"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
)

// SwitchCA publishes the succession to the prepared CA, and makes that CA current.
func (a *Authority) SwitchCA(ctx context.Context, by audit.Origin) error {
	return a.switchOver(ctx, func(r *record, v *view) ([]audit.Event, error) {
		old, next := r.CAs.at(Current), r.CAs.at(Prepared)
		if err := a.checkReady(ctx, next, "ca"); err != nil {
			return nil, err
		}
		// It may have been prepared long ago, or by a Hub with other host names.
		if err := v.ca(next.pin()).TryOut(r.TrustDomain, a.hosts, a.config.Now()); err != nil {
			return nil, err
		}
		succession, err := policy.NewCASuccession(old.pin(), next.pin(), v.signer)
		if err != nil {
			return nil, err
		}
		r.Successions, old.Stage, next.Stage = append(r.Successions, succession), Former, Current
		return []audit.Event{by.Did("ca.switch", a.config.Now(), "from the %s to the %s", old, next)}, nil
	})
}

// SwitchSigner publishes the succession to the prepared signer, which signs the policy and
// the CA successions again. The old signer is not needed after that.
func (a *Authority) SwitchSigner(ctx context.Context, by audit.Origin) error {
	return a.switchOver(ctx, func(r *record, v *view) ([]audit.Event, error) {
		old, next := r.Signers.at(Current), r.Signers.at(Prepared)
		if err := a.checkReady(ctx, next, "signer"); err != nil {
			return nil, err
		}
		heir, opening := v.key(next.keyID()), a.policy.Get()
		if err := errors.Join(r.handOver(v.signer, heir), a.signPolicy(&opening, heir)); err != nil {
			return nil, err
		}
		r.Opening, old.Stage, next.Stage = opening.Signed, Retired, Current
		return []audit.Event{by.Did("signer.switch", a.config.Now(), "from the %s to the %s", old, next)}, nil
	})
}

// handOver keeps the signers' successions first, and the CAs' after them under the latest
// signer. So one pass leads to today's pins from any CA together with any signer.
func (r *record) handOver(signer, heir *key) error {
	succession, err := policy.NewSignerSuccession(heir.public, signer)
	if err != nil {
		return err
	}
	r.Successions = append(r.Successions[:len(r.Signers.used())-1], succession)
	for cas := r.CAs.used(); len(cas) > 1; cas = cas[1:] {
		if succession, err = policy.NewCASuccession(cas[0].pin(), cas[1].pin(), heir); err != nil {
			return err
		}
		r.Successions = append(r.Successions, succession)
	}
	return nil
}

// switchOver runs an edit with a view of the same CAs and signers, whose keys have just been tried.
func (a *Authority) switchOver(ctx context.Context, edit func(*record, *view) ([]audit.Event, error)) error {
	return a.settle(ctx, a.record.Update(ctx, func(r *record) ([]audit.Event, error) {
		if err := a.load(ctx); err != nil {
			return nil, err
		}
		v := a.view.Load()
		if !slices.EqualFunc(slices.Concat(r.CAs, r.Signers), slices.Concat(v.CAs, v.Signers), holder.same) {
			return nil, fault.Usage.Errorf("somebody else has just changed the CAs or signers").Code(fault.Conflict).
				Hint("look at `scout-hub ca status`, and try again")
		}
		a.checkKeys(ctx, v.keys)
		return edit(r, v)
	}))
}

// checkReady names everything that a switch still waits for.
func (a *Authority) checkReady(ctx context.Context, next *holder, command string) error {
	if next == nil {
		return fault.Usage.Errorf("nothing is prepared to switch to").Code(fault.Conflict).
			Hint("run `scout-hub %s prepare`; `scout-hub ca status` shows whether the switch was already made", command)
	}
	hubs, err := a.liveHubs(ctx)
	if err != nil {
		return err
	}
	var causes, fixes []string
	if lacking := lacking(hubs, next.keyID()); len(lacking) > 0 {
		causes = append(causes, "these Hubs cannot sign with its key: "+strings.Join(lacking, ", "))
		fixes = append(fixes, "copy "+keyFile(next.keyID())+" into their data directories, and see their logs")
	}
	if !next.BackedUp {
		causes, fixes = append(causes, "no backup holds it"), append(fixes, "run `scout-hub backup FILE`")
	}
	if len(causes) == 0 {
		return nil
	}
	return fault.Usage.Errorf("cannot switch to the %s yet: %s", next, strings.Join(causes, "; ")).
		Code(fault.Conflict).Hint("%s", strings.Join(fixes, "; "))
}

// RetireCA stops serving and accepting a former CA, or with a zero pin all of them.
// Unless forced, it refuses while an agent is on one.
func (a *Authority) RetireCA(ctx context.Context, by audit.Origin, pin pki.Fingerprint, force bool) error {
	return a.settle(ctx, a.record.Update(ctx, func(r *record) (events []audit.Event, err error) {
		for i, h := range r.CAs {
			if h.Stage != Former || !pin.IsZero() && h.pin() != pin {
				continue
			}
			how := "retired the %s by force"
			if !force {
				how = "retired the %s"
				if err := a.checkUnused(ctx, h, "wait for them, or revoke them; with --force each needs a new token"); err != nil {
					return nil, err
				}
			}
			r.CAs[i].Stage, events = Retired, append(events, by.Did("ca.retire", a.config.Now(), how, h))
		}
		if len(events) == 0 {
			return nil, fault.Usage.Errorf("there is no such former CA to retire").Code(fault.Conflict).
				Hint("only a CA that `scout-hub ca switch` has replaced can be retired; `scout-hub ca status` lists them")
		}
		return events, nil
	}))
}

// checkUnused counts expired agents too, since they can still come back.
func (a *Authority) checkUnused(ctx context.Context, ca holder, fix string) error {
	now := a.config.Now()
	census, err := a.config.Store.Census(ctx, now, now)
	if count := census.ByCA[ca.pin()]; err == nil && count > 0 {
		return fault.Usage.Errorf("the %s %s still has agents on it: %d", ca.Stage, ca, count).Code(fault.Conflict).
			Hint("`scout-hub ca status` names them; %s", fix)
	}
	return err
}
