package histories

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// checkInterval is that of a certificate with the default life.
const checkInterval = 6 * time.Hour

// upkeepPlan is how a history's Hub limits and deletes certificates. It has dice of its own.
type upkeepPlan struct {
	dice *rand.Rand
	// sweeps is the chance of a sweep before a step.
	sweeps float64
}

func (w *world) planUpkeep(seed uint64) upkeepPlan {
	dice := rand.New(rand.NewPCG(^seed, 0))
	if dice.Float64() < 0.3 {
		w.hub.Settings.MaxCertificates = 2 + dice.IntN(3)
		w.note("max_certificates is %d", w.hub.Settings.MaxCertificates)
	}
	return upkeepPlan{dice, []float64{0, 0.3, 1}[dice.IntN(3)]}
}

func (p upkeepPlan) beforeStep(w *world) {
	if p.dice.Float64() < p.sweeps {
		w.sweep()
	}
}

// afterSteps adds sequences that are too long to come about by chance.
func (p upkeepPlan) afterSteps(w *world) {
	if p.sweeps == 0 || w.honest.certificate() == nil || w.uptime() > 3*365*day {
		return
	}
	switch p.dice.IntN(4) {
	case 0:
		w.note("candidates expire unused, and the next rotation is lost in a restore")
		if cert := w.honest.certificate(); w.present(cert) == nil {
			for range maxCandidates + 1 {
				w.buy(cert, cert.token)
			}
		}
		w.outliveCertificates()
		w.backUp()
		w.honest.rotate()
		w.restoreTo(len(w.backups) - 1)
	case 1:
		w.note("the dead certificates expire, and turn up")
		w.outliveCertificates()
		w.tryTheDead()
	}
}

func (w *world) outliveCertificates() {
	time.Sleep(50 * day)
	w.hub.keepUp()
	w.deliverLate(0)
	w.must(w.hub.Fleet.Recheck(w.ctx))
	w.sweep()
}

// sweep goes by the Hub's clock however wrong that is, since not even then may a deletion do harm.
func (w *world) sweep() {
	store, now := w.hub.Store, w.hub.Now()
	clock, err := store.RetentionClock(w.ctx, now)
	w.must(err)
	w.must(store.AdvanceRetentionClock(w.ctx, clock, now))
	w.must(upkeep.DeleteExpiredCertificates(w.ctx, store, now))

	for cert, entry := range w.known.certificates {
		_, err := store.Standing(w.ctx, pki.SerialOf(cert.Certificate))
		gone, ended := errors.Is(err, ports.ErrNotFound), entry.standing == retired || entry.standing == revoked
		expired := now.After(cert.NotAfter)
		switch {
		case entry.deleted || w.known.agents[cert.agent()].barred:
		case gone && (!ended || !expired):
			w.fail("#%d was deleted while it was live or unexpired", cert.number)
		case gone:
			w.note("    #%d is deleted", cert.number)
			w.reach("a deleted certificate")
			entry.deleted = true
			w.known.certificates[cert] = entry
		case expired && entry.standing == retired && now.Sub(entry.since.wall) > overlap+time.Second && w.known.leadsToActive(cert):
			w.fail("#%d was kept after it had ended and expired", cert.number)
		}
	}
}

// leadsToActive reports whether the agent's active certificate descends from this one, by certificates that are all known.
func (k knowledge) leadsToActive(cert *certificate) bool {
	for _, next := range k.family(cert.agent(), active) {
		for ; next != nil && k.certificates[next].standing != unknown; next = next.parent {
			if next == cert {
				return true
			}
		}
	}
	return false
}

// unexpired lists the agent's certificates that count towards its limit.
func (k knowledge) unexpired(agent agentID, now moment) []*certificate {
	return slices.DeleteFunc(k.family(agent, candidate, active, retired, revoked), func(cert *certificate) bool {
		return k.certificates[cert].deleted || now.wall.After(cert.NotAfter)
	})
}

// witnessSlowed is for a rotation that was told to wait.
func (w *world) witnessSlowed(from caller, with token, key publicKey) {
	w.reach("a rotation was slowed")
	if from.cert == nil {
		w.fail("an enrollment or a recovery was slowed")
		return
	}
	agent, now := from.cert.agent(), w.hubMoment()
	switch {
	case len(w.known.unexpired(agent, now)) < w.hub.Settings.MaxCertificates:
		w.fail("slowed below the limit")
	case w.known.owedAgain(with, key, pinOf(from.pin), now) != nil:
		w.fail("a repeated request was slowed")
	case now.wall.After(from.cert.NotAfter.Add(-7*day)) && len(w.known.family(agent, candidate)) < maxCandidates:
		w.fail("#%d is due, and was slowed", from.cert.number)
	case !slices.Contains(w.hub.Agent(identity.AgentID(agent)).Flags(), lineage.TooManyCertificates):
		w.fail("slowed without a flag")
	}
}

// checkLimit is for a rotation that was granted, before the oracle is told of it.
func (w *world) checkLimit(from *certificate, now moment) {
	held := w.known.unexpired(from.agent(), now)
	if len(held) < w.hub.Settings.MaxCertificates || w.reached["the Hub's clock steps"] || w.reached["both clocks step"] {
		return
	}
	if now.wall.Before(from.NotAfter.Add(-30*day)) && now.wall.Sub(last(held).issuedAt) < checkInterval {
		w.fail("#%d rotated past the limit within a check interval", from.number)
	}
}
