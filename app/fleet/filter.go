package fleet

import (
	"cmp"
	"slices"
	"strings"
	"time"
	"unique"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
)

// Filter selects agents. A zero field matches all.
type Filter struct {
	Segment identity.Segment `json:"segment,omitempty"`
	Labels  identity.Labels  `json:"labels,omitempty"`
	Status  lineage.Status   `json:"status,omitempty"`
	// Search is a part of the name, the host name, the id, the location or a label, in any case.
	Search   string `json:"search,omitempty"`
	Version  string `json:"version,omitempty"`
	KeyStore string `json:"key_store,omitempty"`

	// These leave out revoked agents.
	Connected bool `json:"connected,omitempty"`
	Offline   bool `json:"offline,omitempty"`
	// Expiring picks the certificates that end within this time, or have ended.
	Expiring span.Span `json:"expiring,omitzero"`
	// Attention picks the agents with any concern.
	Attention bool    `json:"attention,omitempty"`
	Concern   Concern `json:"concern,omitempty"`

	// Sort is by id if it is empty.
	Sort SortKey `json:"sort,omitempty"`
}

// Check refuses a filter that no agent could match.
func (f Filter) Check() error {
	return cmp.Or(
		checkChoice("a status", f.Status, lineage.StatusActive, lineage.StatusExpired, lineage.StatusRevoked),
		checkChoice("a concern", f.Concern, Concerns()...),
		checkChoice("an order", f.Sort, SortKeys()...),
		identity.Profile{Segment: f.Segment, Labels: f.Labels}.Check())
}

func checkChoice[T ~string](what string, given T, choices ...T) error {
	if given == "" || slices.Contains(choices, given) {
		return nil
	}
	return fault.Usage.Errorf("%.80q is not %s", given, what).Code(fault.Malformed).Hint("use one of %v", choices)
}

// row is what filters, orders and counts need of an agent, in little memory.
type row struct {
	id identity.AgentID
	// text is what Search looks in, in lower case: the name first, and a NUL after each part.
	text                         string
	traits                       unique.Handle[traits]
	notAfter, lastSeen, enrolled int64
	concerns                     uint8 // a bit for each of Concerns
	connected, revoked           bool
}

// traits are what many agents have in common.
type traits struct {
	segment           identity.Segment
	status            lineage.Status
	version, keyStore string
	// labels has a NUL around each key=value. searched is the same in lower case.
	labels, searched string
}

func rowOf(agent Agent) row {
	labels := "\x00" + strings.Join(agent.Labels.Pairs(), "\x00") + "\x00"
	parts := slices.Compact([]string{agent.Name, agent.Hostname, string(agent.ID), agent.Location, ""})
	return row{
		id: agent.ID, text: strings.ToLower(strings.Join(parts, "\x00")),
		traits:   unique.Make(traits{agent.Segment, agent.Status, agent.Version, agent.KeyStore, labels, strings.ToLower(labels)}),
		notAfter: agent.NotAfter.Unix(), lastSeen: agent.LastSeen.Unix(), enrolled: agent.EnrolledAt.UnixMilli(),
		concerns: concernBits(agent.Attention...), connected: agent.Connected, revoked: agent.Status == lineage.StatusRevoked,
	}
}

func concernBits(concerns ...Concern) (bits uint8) {
	for i, concern := range Concerns() {
		if slices.Contains(concerns, concern) {
			bits |= 1 << i
		}
	}
	return bits
}

// matcher returns the filter's test.
func (f Filter) matcher(now time.Time) func(*row) bool {
	search, concern, expiry := strings.ToLower(strings.TrimSpace(f.Search)), concernBits(f.Concern), now.Add(f.Expiring.Duration()).Unix()
	live := f.Connected || f.Offline || f.Expiring != 0
	var labels []string
	for key, value := range f.Labels {
		labels = append(labels, "\x00"+key+"="+value+"\x00")
	}
	return func(r *row) bool {
		if live && r.revoked || f.Connected && !r.connected || f.Offline && r.connected || f.Expiring != 0 && r.notAfter > expiry ||
			f.Attention && r.concerns == 0 || r.concerns&concern != concern {
			return false
		}
		t := r.traits.Value()
		return isOrAny(f.Segment, t.segment) && isOrAny(f.Status, t.status) && isOrAny(f.Version, t.version) && isOrAny(f.KeyStore, t.keyStore) &&
			!slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(t.labels, label) }) &&
			(search == "" || strings.Contains(r.text, search) || strings.Contains(t.searched, search))
	}
}

func isOrAny[T ~string](wanted, value T) bool { return wanted == "" || wanted == value }
