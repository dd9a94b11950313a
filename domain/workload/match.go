package workload

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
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
	// CA is the workload CA, if there is one. Every verifier would refuse a name outside its constraints.
	CA pki.Chain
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
	if err := r.checkCommonName(d); err != nil {
		return Identity{}, err
	}
	id := Identity{Name: r.Name, Callers: r.Callers, Life: r.Life, KeyType: r.KeyType}
	path, err := r.Path.expand(host, isPathSegment)
	if err != nil {
		return Identity{}, err
	}
	if id.ID, err = d.id(path); err != nil {
		return Identity{}, fmt.Errorf("the path %.300q %w", path, err)
	}
	for _, template := range r.DNS {
		name, err := template.expand(host, isDNSLabel)
		if err != nil {
			return Identity{}, err
		}
		name = lower(name)
		if err := d.checkDNS(name); err != nil {
			return Identity{}, fmt.Errorf("%.300q %w", name, err)
		}
		if !slices.Contains(id.DNS, name) {
			id.DNS = append(id.DNS, name)
		}
	}
	return id, nil
}

// Match reports whether a host is picked. With nothing set, none is.
func (h Hosts) Match(host Facts) bool {
	return (h.All || h.isNarrowed()) &&
		(h.Segment == "" || h.Segment == host.Segment) && (h.Agent == "" || h.Agent == host.ID) &&
		(!h.Attested || host.Attested) && host.Labels.Include(h.Labels)
}

func (h Hosts) isNarrowed() bool {
	return h.Segment != "" || h.Agent != "" || h.Attested || len(h.Labels) > 0
}

// Unassigned is the error of a placeholder, named without its braces, for which a host has no assigned value.
type Unassigned string

func (u Unassigned) Error() string { return "{" + string(u) + "} has no assigned value" }

// The errors of id and checkDNS complete a sentence that starts with the name.
var (
	errNotDNS       = errors.New("is not a DNS name")
	errNotPermitted = errors.New("is outside the name constraints of the workload CA")
)

func (d Deployment) id(path string) (spiffeid.ID, error) {
	id, err := spiffeid.FromPath(d.TrustDomain, path)
	switch {
	case err != nil:
		return spiffeid.ID{}, fmt.Errorf("is not a SPIFFE path: %w", err)
	case isReserved(path):
		return spiffeid.ID{}, errors.New("is reserved: /hub and /agent are for the Hub and the hosts")
	case len(id.String()) > maxID:
		return spiffeid.ID{}, fmt.Errorf("makes an ID of more than %d bytes", maxID)
	}
	return id, nil
}

func (d Deployment) checkDNS(name string) error {
	if !isDNSName(name) {
		return errNotDNS
	}
	if i := slices.IndexFunc(d.HubNames, func(hub string) bool { return covers(name, hub) }); i >= 0 {
		return fmt.Errorf("covers %s, which is a name of the Hub", d.HubNames[i])
	}
	if !d.CA.PermitsDNS(name) {
		return errNotPermitted
	}
	return nil
}

// checkCommonName matters because curl and OpenSSL take the common name for the server's, if there is no DNS name.
func (r *Rule) checkCommonName(d Deployment) error {
	if len(r.DNS) == 0 && slices.Contains(d.HubNames, lower(string(r.Name))) {
		return errors.New("with no DNS name, its own name passes for a name of the Hub")
	}
	return nil
}

// lower changes only ASCII, since the Kelvin sign would otherwise become a k.
func lower(name string) string {
	return strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII {
			return r
		}
		return unicode.ToLower(r)
	}, name)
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
			err = Unassigned(field[1 : len(field)-1])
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

// isDNSName refuses a last label of digits alone, which clients would take for an IP address.
func isDNSName(name string) bool {
	labels := strings.Split(strings.TrimPrefix(name, "*."), ".")
	return len(name) <= maxDNSName && strings.Trim(labels[len(labels)-1], "0123456789") != "" &&
		!slices.ContainsFunc(labels, func(label string) bool { return !isDNSLabel(label) })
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
