package fleet

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

const (
	defaultPageSize = 50
	maxPageSize     = 500
)

// PageRequest asks for the agents after a cursor.
type PageRequest struct {
	Filter
	Limit int    `json:"limit,omitempty"`
	After Cursor `json:"after,omitempty"`
}

// Page is a part of a list. Its agents are as they are now.
type Page struct {
	Agents []Agent `json:"agents"`
	// Total agents match, and Offset of them come before this page.
	Total  int `json:"total"`
	Offset int `json:"offset"`
	// Next and Previous are empty where there is no such page.
	Next     Cursor `json:"next,omitempty"`
	Previous Cursor `json:"previous,omitempty"`
	// AsOf is when the heartbeats and connections were read by which the agents were chosen.
	AsOf time.Time `json:"as_of"`
}

// Page returns one page.
func (x *Index) Page(ctx context.Context, request PageRequest) (page Page, _ error) {
	after, err := request.After.position()
	if err := cmp.Or(err, request.Check()); err != nil {
		return page, err
	}
	limit := cmp.Or(request.Limit, defaultPageSize)
	if limit < 1 || limit > maxPageSize {
		return page, fault.Usage.Errorf("a page cannot have %d agents", limit).Code(fault.Malformed).Hint("ask for 1 to %d", maxPageSize)
	}
	err = x.use(ctx, func(t *table) error {
		matches := request.matcher(x.fleet.Now())
		ahead := least{limit: limit, compare: position.compare}
		behind := least{limit: limit + 1, compare: func(a, b position) int { return b.compare(a) }}
		for i := range t.rows {
			if !matches(&t.rows[i]) {
				continue
			}
			page.Total++
			if p := request.Sort.position(&t.rows[i]); after == nil || p.compare(*after) > 0 {
				ahead.offer(p)
			} else {
				page.Offset++
				behind.offer(p)
			}
		}
		if page.Offset+limit < page.Total {
			page.Next = ahead.kept[limit-1].cursor()
		}
		if page.Offset > limit {
			page.Previous = behind.kept[limit].cursor()
		} else if page.Offset > 0 {
			page.Previous = startCursor
		}
		agents, err := x.reread(ctx, t, idsOf(ahead.kept))
		page.Agents, page.AsOf = stillMatching(agents, matches), t.asOf.UTC()
		page.Total -= len(ahead.kept) - len(page.Agents)
		return err
	})
	return page, err
}

func idsOf(positions []position) []identity.AgentID {
	ids := make([]identity.AgentID, len(positions))
	for i, p := range positions {
		ids[i] = p.ID
	}
	return ids
}

func stillMatching(agents []Agent, matches func(*row) bool) []Agent {
	return slices.DeleteFunc(agents, func(agent Agent) bool { return !matches(new(rowOf(agent))) })
}

// List is Service.List in the filter's order. It reads the database, and holds only each agent's position.
func (x *Index) List(ctx context.Context, filter Filter) iter.Seq2[Agent, error] {
	if filter.Sort == "" || filter.Sort == ByID {
		return x.fleet.List(ctx, filter)
	}
	return func(yield func(Agent, error) bool) {
		var positions []position
		for agent, err := range x.fleet.List(ctx, filter) {
			if err != nil {
				yield(Agent{}, err)
				return
			}
			p := filter.Sort.position(new(rowOf(agent)))
			p.Text = strings.Clone(p.Text) // lets go of the rest of the row
			positions = append(positions, p)
		}
		slices.SortFunc(positions, position.compare)
		for batch := range slices.Chunk(positions, batchSize) {
			agents, err := x.Among(ctx, idsOf(batch))
			if err != nil {
				yield(Agent{}, err)
				return
			}
			for _, agent := range stillMatching(agents, filter.matcher(x.fleet.Now())) {
				if !yield(agent, nil) {
					return
				}
			}
		}
	}
}
