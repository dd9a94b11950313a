package workload

import (
	"cmp"
	"errors"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
)

const (
	maxRuleName = 63 // a common name, and a role in PostgreSQL
	maxCaller   = 255
	// maxDNSNames keeps the manifest of a host with MaxIdentities within one reply.
	maxDNSNames = 50
)

var ruleName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9._-]*$`)

// WithDefaults fills in the path, the life and the key type.
func (r Rule) WithDefaults() Rule {
	r.Path = cmp.Or(r.Path, Template("/workload/"+r.Name))
	r.Life, r.KeyType = cmp.Or(r.Life, span.Span(DefaultLife)), cmp.Or(r.KeyType, P256)
	return r
}

// Check refuses a rule that could give no host an identity, and says why.
func (r *Rule) Check(d Deployment) error {
	if len(r.Name) > maxRuleName || !ruleName.MatchString(string(r.Name)) {
		return badRule("%.80q is not a workload's name", r.Name).
			Hint("use 1 to %d characters from A-Z, a-z, 0-9, _, . and -, and start with neither of the last two", maxRuleName)
	}
	if err := cmp.Or(r.Hosts.check(), r.Callers.check(), r.checkCertificate(), r.checkNames(d)); err != nil {
		return badRule("the workload %s: %w", r.Name, err).Hint("%s", fault.HintOf(err))
	}
	return nil
}

func badRule(format string, args ...any) *fault.Error {
	return fault.Usage.Errorf(format, args...).Code(fault.Malformed)
}

func (h Hosts) check() error {
	if h.All == h.isNarrowed() {
		return badRule("it must pick either some hosts or all").Hint("give any of --segment, --label, --agent and --attested, or else --all-hosts")
	}
	if h.Agent != "" {
		if _, err := identity.ParseAgentID(string(h.Agent)); err != nil {
			return err
		}
	}
	return identity.Profile{Segment: h.Segment, Labels: h.Labels}.Check()
}

func (c Callers) check() error {
	if c.Any == (c.User != "" || c.Group != "" || c.Unit != "") {
		return badRule("it must pick either some callers or any").Hint("give any of --unix-user, --unix-group and --unit, or else --any-caller")
	}
	unfit := func(r rune) bool { return !unicode.IsGraphic(r) || r == utf8.RuneError || r == ':' || r == '/' }
	for _, name := range []string{c.User, c.Group} {
		if len(name) > maxCaller || strings.ContainsFunc(name, unfit) || strings.TrimSpace(name) != name || strings.HasPrefix(name, "-") {
			return badRule("%.80q is not a user or a group", name).Hint("give its name or its number, as `id` prints them on the host")
		}
	}
	if c.Unit != "" && (len(c.Unit) > maxCaller || !unitName.MatchString(c.Unit)) {
		return badRule("%.80q is not a systemd unit that runs a service", c.Unit).Hint("give its whole name, such as nginx.service or postgresql@17-main.service")
	}
	return nil
}

// unitName takes only what a caller can be in: a service, and not a template of one.
var unitName = regexp.MustCompile(`^[A-Za-z0-9:_.\\@-]*[A-Za-z0-9:_.\\-]\.service$`)

func (r *Rule) checkCertificate() error {
	if life := r.Life.Duration(); life < MinLife || life > MaxLife {
		return badRule("a life of %s is out of range", r.Life).Hint("give --life from %s to %s", span.Span(MinLife), span.Span(MaxLife))
	}
	if r.KeyType != P256 && r.KeyType != P384 {
		return badRule("%.80q is not a key type", r.KeyType).Hint("use %s or %s", P256, P384)
	}
	if len(r.DNS) > maxDNSNames {
		return badRule("it has %d DNS names, and the limit is %d", len(r.DNS), maxDNSNames).Hint("use a wildcard, or several workloads")
	}
	return nil
}

// checkNames tries the templates with the shortest value. What a real value makes of them is checked for each host.
func (r *Rule) checkNames(d Deployment) error {
	if err := r.checkCommonName(d); err != nil {
		return badRule("%w", err).Hint("give it another name, or --dns")
	}
	path, err := r.Path.sample()
	if err != nil {
		return err
	}
	if _, err := d.id(path); err != nil {
		return badRule("the path %.300q %w", r.Path, err).Hint("use a path such as /workload/%s, of A-Z, a-z, 0-9, _, . and -", r.Name)
	}
	for _, template := range r.DNS {
		name, err := template.sample()
		if err != nil {
			return err
		}
		against := d
		if name != string(template) {
			against.HubNames, against.CA = nil, nil
		}
		if err := against.checkDNS(lower(name)); errors.Is(err, errNotDNS) {
			return badRule("%.300q %w", template, err).
				Hint("use a name such as shop.example.org or *.example.org: in ASCII (xn--), with no port or final dot, and not an IP address")
		} else if errors.Is(err, errNotPermitted) {
			return badRule("%.300q %w", template, err).Hint("use a name that the CA permits, or replace it with `scout-hub key prepare workload-ca`")
		} else if err != nil {
			return badRule("%.300q %w", template, err).Hint("give workloads names that no Hub has")
		}
	}
	return nil
}

func (t Template) sample() (string, error) {
	for _, field := range placeholder.FindAllString(string(t), -1) {
		key, isLabel := strings.CutPrefix(field[1:len(field)-1], "label.")
		if isLabel && (identity.Labels{key: ""}).Check() == nil || slices.Contains([]string{"{name}", "{short_name}", "{segment}", "{id}"}, field) {
			continue
		}
		return "", badRule("%.80q is not a placeholder", field).Hint("use {name}, {short_name}, {segment}, {id} or {label.KEY}")
	}
	return placeholder.ReplaceAllString(string(t), "x"), nil
}

// NewRules fills in defaults and orders rules by name. It refuses too many, and a name that is used twice.
func NewRules(rules []Rule) (Rules, error) {
	if len(rules) > MaxRules {
		return Rules{}, fault.Usage.Errorf("there would be %d workloads, and the limit is %d", len(rules), MaxRules).Code(fault.TooLarge).
			Hint("one rule can serve many hosts, with {name} or {label.KEY} in its path and DNS names")
	}
	sorted := make([]Rule, len(rules))
	for i, rule := range rules {
		sorted[i] = rule.WithDefaults()
	}
	slices.SortFunc(sorted, func(a, b Rule) int { return cmp.Compare(a.Name, b.Name) })
	for i := 1; i < len(sorted); i++ {
		if sorted[i].Name == sorted[i-1].Name {
			return Rules{}, badRule("two workloads are named %.80q", sorted[i].Name).Hint("give each its own name")
		}
	}
	return Rules{Rules: sorted}, nil
}

// TooMany is the refusal of a change that would give a host more than MaxIdentities.
func TooMany(host string, count int) error {
	return fault.Usage.Errorf("%s would have %d identities, and the limit is %d", host, count, MaxIdentities).Code(fault.TooLarge).
		Hint("narrow the hosts of some workloads, or remove some")
}
