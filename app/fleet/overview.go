package fleet

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"cyphers.example/scout/domain/span"
)

const (
	// maxShares bounds a list whose names hosts choose.
	maxShares = 8
	maxBars   = 24
)

// Overview is the fleet in numbers. All but Revoked leave out revoked agents.
type Overview struct {
	Agents    int `json:"agents"`
	Revoked   int `json:"revoked"`
	Connected int `json:"connected"`
	// Attention counts the agents with any concern, and Concerns those with each.
	Attention int             `json:"attention"`
	Concerns  map[Concern]int `json:"concerns"`
	// Expiry counts the unexpired certificates by when they end, in periods of one length.
	Expiry []ExpiryPeriod `json:"expiry"`
	// These have the most common first, and at most 8. The name is empty for hosts that have reported none.
	KeyStores []Share `json:"key_stores"`
	Versions  []Share `json:"versions"`
	// AsOf is when heartbeats and connections were last read.
	AsOf time.Time `json:"as_of"`
}

// ExpiryPeriod counts the certificates that end within it.
type ExpiryPeriod struct {
	From   time.Time `json:"from"`
	Until  time.Time `json:"until"`
	Agents int       `json:"agents"`
}

// Share counts the agents that have one value.
type Share struct {
	Name   string `json:"name"`
	Agents int    `json:"agents"`
}

// counts follow each change of a table, so that an overview takes the same time for any fleet.
type counts struct {
	agents, revoked, connected int
	byConcerns                 map[uint8]int
	byExpiryHour               map[int64]int
	byKeyStore, byVersion      map[string]int
}

func newCounts() counts {
	return counts{byConcerns: map[uint8]int{}, byExpiryHour: map[int64]int{}, byKeyStore: map[string]int{}, byVersion: map[string]int{}}
}

func (c *counts) add(r *row, n int) {
	if r.revoked {
		c.revoked += n
		return
	}
	if c.agents += n; r.connected {
		c.connected += n
	}
	t := r.traits.Value()
	addTo(c.byConcerns, r.concerns, n)
	addTo(c.byKeyStore, t.keyStore, n)
	addTo(c.byVersion, t.version, n)
	if r.concerns&concernBits(Expired) == 0 {
		addTo(c.byExpiryHour, r.notAfter/3600, n)
	}
}

func addTo[K comparable](counts map[K]int, key K, n int) {
	if counts[key] += n; counts[key] == 0 {
		delete(counts, key)
	}
}

// Overview counts the fleet.
func (x *Index) Overview(ctx context.Context) (overview Overview, _ error) {
	err := x.use(ctx, func(t *table) error {
		c := t.counts
		overview = Overview{
			Agents: c.agents, Revoked: c.revoked, Connected: c.connected, Attention: c.agents - c.byConcerns[0], Concerns: map[Concern]int{},
			Expiry: periods(c.byExpiryHour, x.fleet.Now()), KeyStores: shares(c.byKeyStore), Versions: shares(c.byVersion), AsOf: t.asOf.UTC(),
		}
		for i, concern := range Concerns() {
			for bits, agents := range c.byConcerns {
				overview.Concerns[concern] += int(bits>>i&1) * agents
			}
		}
		return nil
	})
	return overview, err
}

func shares(counts map[string]int) []Share {
	list := []Share{}
	for name, agents := range counts {
		list = append(list, Share{name, agents})
	}
	slices.SortFunc(list, func(a, b Share) int { return cmp.Or(b.Agents-a.Agents, cmp.Compare(a.Name, b.Name)) })
	return list[:min(len(list), maxShares)]
}

// periods run from now to the last expiry. They are whole hours, or whole days in UTC.
func periods(byHour map[int64]int, now time.Time) []ExpiryPeriod {
	if len(byHour) == 0 {
		return []ExpiryPeriod{}
	}
	reach := time.Unix(3600*slices.Max(slices.Collect(maps.Keys(byHour))), 0).Sub(now)
	unit := time.Hour
	if reach > 6*span.Day {
		unit = span.Day
	}
	start, length := now.UTC().Truncate(unit), (max(reach, 0)+unit)/maxBars/unit*unit+unit
	list := make([]ExpiryPeriod, maxBars)
	for i := range list {
		list[i].From, list[i].Until = start.Add(time.Duration(i)*length), start.Add(time.Duration(i+1)*length)
	}
	for hour, agents := range byHour {
		list[max(time.Unix(3600*hour, 0).Sub(start), 0)/length].Agents += agents
	}
	return list
}
