package policy

import (
	"slices"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// Pins are the two fingerprints that a Scout trusts.
type Pins struct {
	CA     pki.Fingerprint `json:"ca_fingerprint"`
	Signer pki.Fingerprint `json:"policy_signer_fp"`
}

// Progress is the result of following successions.
type Progress struct {
	Pins Pins
	// Successions are the stored ones, then those newly followed.
	Successions []Succession
}

// Follow walks the Hub's successions from these pins, and skips those that start elsewhere
// or are from another signer. One that returns to a replaced pin fails the whole list,
// since a CA or signer may have been replaced because it was stolen.
func (p Pins) Follow(stored, offered []Succession) (Progress, error) {
	progress := Progress{Pins: p, Successions: slices.Clone(stored)}
	followed := verifyAll(stored)
	replaced := map[pki.Fingerprint]bool{}
	for _, earlier := range followed {
		replaced[earlier.old] = true
	}
	for _, succession := range offered {
		next, err := succession.verify()
		if err != nil {
			continue
		}
		replaced[next.old] = true
		if next.signer != progress.Pins.Signer {
			continue
		}
		applies := next.of == ofSigner || next.old == progress.Pins.CA
		// The CA pin moves only when a rotation commits, so a stored step may have to be followed again.
		known := slices.ContainsFunc(followed, next.sameMove)
		if applies && !known && replaced[next.new] {
			return Progress{}, fault.Trust.Errorf("the Hub sent a succession that leads back to the replaced %s %s", next.of, next.new).
				Hint("nothing was changed; check `scout-hub ca status`, and who holds the Hub's keys")
		}
		// A step signed again by a new signer is kept too, for a config that names only that signer.
		if (applies || known) && !slices.ContainsFunc(followed, next.same) {
			followed = append(followed, next)
			progress.Successions = append(progress.Successions, succession)
		}
		switch {
		case next.of == ofSigner:
			progress.Pins.Signer = next.new
		case applies:
			progress.Pins.CA = next.new
		}
	}
	return progress, nil
}

// LeadTo reports whether successions lead from these pins, as a config gives them, to
// the stored ones. A pin that the config does not give is not compared.
func (p Pins) LeadTo(stored Pins, successions []Succession) bool {
	steps := verifyAll(successions)
	signers := reachable(p.Signer, steps, func(s step) bool { return s.of == ofSigner })
	cas := reachable(p.CA, steps, func(s step) bool { return s.of == ofCA && (p.Signer.IsZero() || signers[s.signer]) })
	return (p.Signer.IsZero() || signers[stored.Signer]) && (p.CA.IsZero() || cas[stored.CA])
}

func reachable(start pki.Fingerprint, steps []step, allowed func(step) bool) map[pki.Fingerprint]bool {
	reached := map[pki.Fingerprint]bool{start: true}
	for size := 0; size < len(reached); {
		size = len(reached)
		for _, s := range steps {
			if allowed(s) && reached[s.old] {
				reached[s.new] = true
			}
		}
	}
	return reached
}

func verifyAll(successions []Succession) []step {
	var steps []step
	for _, succession := range successions {
		if verified, err := succession.verify(); err == nil {
			steps = append(steps, verified)
		}
	}
	return steps
}

func (s step) sameMove(other step) bool {
	return s.of == other.of && s.old == other.old && s.new == other.new
}

func (s step) same(other step) bool { return s.sameMove(other) && s.signer == other.signer }
