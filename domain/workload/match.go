package workload

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
)

// Facts are what was assigned to a host. A fact that the host only reported is empty.
type Facts struct {
	ID       identity.AgentID
	Name     string
	Segment  identity.Segment
	Labels   identity.Labels
	Attested bool
}

// Deployment is what a rule's names are checked against.
type Deployment struct {
	TrustDomain spiffeid.TrustDomain
	// HubNames are the names of every Hub, in lower case.
	HubNames []string
}

// Identity is what one rule gives one host.
type Identity struct {
	Name    Name        `json:"name"`
	ID      spiffeid.ID `json:"spiffe_id"`
	DNS     []string    `json:"dns,omitempty"`
	Callers Callers     `json:"callers"`
	Life    span.Span   `json:"life"`
	KeyType KeyType     `json:"key_type"`
}

// ErrOtherHosts means that a rule does not pick the host.
var ErrOtherHosts = errors.New("the rule is for other hosts")

// For returns a host's identities. Past MaxIdentities, the rules with later names give none.
func (r Rules) For(host Facts, d Deployment) (identities []Identity) {
	for i := 0; i < len(r.Rules) && len(identities) < MaxIdentities; i++ {
		if id, err := r.Rules[i].For(host, d); err == nil {
			identities = append(identities, id)
		}
	}
	return identities
}

// For returns the identity that the rule gives a host, or says why it gives none.
func (r *Rule) For(host Facts, d Deployment) (Identity, error) {
	if !r.Hosts.Match(host) {
		return Identity{}, ErrOtherHosts
	}
	id := Identity{Name: r.Name, Callers: r.Callers, Life: r.Life, KeyType: r.KeyType}
	path, err := r.Path.expand(host, isPathSegment)
	if err != nil {
		return Identity{}, err
	}
	if id.ID, err = spiffeid.FromPath(d.TrustDomain, path); err != nil || isReserved(path) || len(id.ID.String()) > maxID {
		return Identity{}, fmt.Errorf("the path %.300q is reserved, or is not a SPIFFE path", path)
	}
	for _, template := range r.DNS {
		name, err := template.expand(host, isDNSLabel)
		if err != nil {
			return Identity{}, err
		}
		name = strings.ToLower(name)
		if !isDNSName(name) || slices.ContainsFunc(d.HubNames, func(hub string) bool { return covers(name, hub) }) {
			return Identity{}, fmt.Errorf("%.300q covers a name of the Hub, or is not a DNS name", name)
		}
		if !slices.Contains(id.DNS, name) {
			id.DNS = append(id.DNS, name)
		}
	}
	return id, nil
}

// Match reports whether a host is picked. With nothing set, none is.
func (h Hosts) Match(host Facts) bool {
	return (h.All || h.Segment != "" || h.Agent != "" || h.Attested || len(h.Labels) > 0) &&
		(h.Segment == "" || h.Segment == host.Segment) && (h.Agent == "" || h.Agent == host.ID) &&
		(!h.Attested || host.Attested) && host.Labels.Include(h.Labels)
}

const maxID, maxDNSName, maxDNSLabel = 2048, 253, 63

var (
	placeholder = regexp.MustCompile(`\{[^{}]*\}`)
	pathSegment = regexp.MustCompile(`^[A-Za-z0-9._-]+$`)
	dnsLabel    = regexp.MustCompile(`^[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?$`)
)

func (t Template) expand(host Facts, fits func(string) bool) (string, error) {
	var err error
	expanded := placeholder.ReplaceAllStringFunc(string(t), func(field string) string {
		value := host.value(field[1 : len(field)-1])
		if value == "" {
			err = fmt.Errorf("%s is not assigned", field)
		} else if !fits(value) {
			err = fmt.Errorf("%s is %.80q, which does not fit in %s", field, value, t)
		}
		return value
	})
	return expanded, err
}

func (f Facts) value(field string) string {
	if key, ok := strings.CutPrefix(field, "label."); ok {
		return f.Labels[key]
	}
	short, _, _ := strings.Cut(f.Name, ".")
	return map[string]string{"name": f.Name, "short_name": short, "segment": string(f.Segment), "id": string(f.ID)}[field]
}

func isPathSegment(s string) bool { return pathSegment.MatchString(s) && s != "." && s != ".." }
func isDNSLabel(s string) bool    { return len(s) <= maxDNSLabel && dnsLabel.MatchString(s) }

func isDNSName(name string) bool {
	labels := strings.Split(strings.TrimPrefix(name, "*."), ".")
	return len(name) <= maxDNSName && !slices.ContainsFunc(labels, func(label string) bool { return !isDNSLabel(label) })
}

// isReserved ignores case, since some programs compare SPIFFE IDs that way.
func isReserved(path string) bool {
	first, _, _ := strings.Cut(strings.ToLower(strings.TrimPrefix(path, "/")), "/")
	return first == "" || first == "hub" || first == "agent"
}

func covers(name, hub string) bool {
	_, parent, _ := strings.Cut(hub, ".")
	return name == hub || name == "*."+parent
}
