package fleet

import (
	"encoding/base64"
	"encoding/json"
	"slices"
	"strings"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
)

// SortKey is what a list of agents is sorted by. Ties go by name, and then by id.
type SortKey string

// The orders.
const (
	ByID       SortKey = "id"
	ByName     SortKey = "name"
	BySegment  SortKey = "segment"
	ByVersion  SortKey = "version"
	ByExpiry   SortKey = "expires"   // soonest first
	ByLastSeen SortKey = "last-seen" // longest ago first
	ByEnrolled SortKey = "enrolled"  // newest first
)

// SortKeys lists them.
func SortKeys() []SortKey {
	return []SortKey{ByName, ByID, BySegment, ByVersion, ByExpiry, ByLastSeen, ByEnrolled}
}

// position is an agent's place in an order. No two agents have the same.
type position struct {
	Number int64            `json:"n,omitempty"`
	Word   string           `json:"w,omitempty"`
	Text   string           `json:"t,omitempty"`
	ID     identity.AgentID `json:"i"`
}

func (o SortKey) position(r *row) position {
	name, _, _ := strings.Cut(r.text, "\x00")
	p := position{Text: name, ID: r.id}
	switch o {
	case "", ByID:
		p.Text = ""
	case BySegment:
		p.Word = string(r.traits.Value().segment)
	case ByVersion:
		p.Word = r.traits.Value().version
	case ByExpiry:
		p.Number = r.notAfter
	case ByLastSeen:
		p.Number = r.lastSeen
	case ByEnrolled:
		p.Number = -r.enrolled
	}
	return p
}

// compare stops at the first difference, since a page compares every agent.
func (p position) compare(other position) int {
	switch {
	case p.Number < other.Number:
		return -1
	case p.Number > other.Number:
		return 1
	case p.Word != other.Word:
		return strings.Compare(p.Word, other.Word)
	}
	if order := strings.Compare(p.Text, other.Text); order != 0 {
		return order
	}
	return strings.Compare(string(p.ID), string(other.ID))
}

// Cursor marks where a page starts. It stays good while agents come and go.
type Cursor string

// startCursor is before every agent, as the empty cursor is. A page's previous one is empty only if there is none.
const startCursor Cursor = "start"

func (p position) cursor() Cursor {
	encoded, _ := json.Marshal(p) // it holds only numbers and strings
	return Cursor(base64.RawURLEncoding.EncodeToString(encoded))
}

// position is nil at the start.
func (c Cursor) position() (*position, error) {
	if c == "" || c == startCursor {
		return nil, nil
	}
	var p position
	if encoded, err := base64.RawURLEncoding.DecodeString(string(c)); err != nil || json.Unmarshal(encoded, &p) != nil {
		return nil, fault.Usage.Errorf("the cursor is not one that a page gave").Code(fault.Malformed).Hint("start again at the first page")
	}
	return &p, nil
}

// least keeps the first few positions of an order, in that order.
type least struct {
	limit   int
	compare func(a, b position) int
	kept    []position
}

func (l *least) offer(p position) {
	if len(l.kept) == l.limit {
		if l.compare(p, l.kept[l.limit-1]) > 0 {
			return
		}
		l.kept = l.kept[:l.limit-1]
	}
	at, _ := slices.BinarySearchFunc(l.kept, p, l.compare)
	l.kept = slices.Insert(l.kept, at, p)
}
