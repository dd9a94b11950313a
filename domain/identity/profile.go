package identity

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode/utf8"

	"cyphers.example/scout/domain/fault"
)

// MaxLabels is how many labels an agent may have.
const MaxLabels = 64

const (
	maxName       = 253
	maxLabelKey   = 63
	maxLabelValue = 255
)

// Labels are an agent's key-value tags.
type Labels map[string]string

// Check enforces the limits on labels.
func (l Labels) Check() error {
	if len(l) > MaxLabels {
		return malformed("there are %d labels, and the limit is %d", len(l), MaxLabels).Hint("remove some")
	}
	for key, value := range l {
		if key == "" || strings.Contains(key, "=") {
			return malformed("%.80q is not a label's key", key).Hint("a key is not empty and holds no =")
		}
		if err := cmp.Or(checkText("a label's key", key, maxLabelKey), checkText("a label's value", value, maxLabelValue)); err != nil {
			return err
		}
	}
	return nil
}

// Include reports whether every wanted label is among these.
func (l Labels) Include(wanted Labels) bool {
	for key, value := range wanted {
		if have, ok := l[key]; !ok || have != value {
			return false
		}
	}
	return true
}

// Profile is what a host says of itself. None of it is proven.
type Profile struct {
	Name     string  `json:"name"`
	Hostname string  `json:"hostname"`
	Segment  Segment `json:"segment"`
	Location string  `json:"location"`
	Labels   Labels  `json:"labels"`
}

// Check enforces the limits on a profile. Any field may be empty.
func (p Profile) Check() error {
	_, err := ParseSegment(string(p.Segment))
	return cmp.Or(err,
		checkText("the name", p.Name, maxName),
		checkText("the host name", p.Hostname, maxName),
		checkText("the location", p.Location, maxName),
		p.Labels.Check())
}

func checkText(what, text string, limit int) error {
	if count := utf8.RuneCountInString(text); count > limit {
		return malformed("%s has %d characters, and the limit is %d", what, count, limit).Hint("shorten it")
	}
	if !utf8.ValidString(text) || strings.ContainsRune(text, 0) {
		return malformed("%s is not UTF-8 text: %.80q", what, text).Hint("give it in UTF-8, with no NUL")
	}
	return nil
}

func malformed(format string, args ...any) *fault.Error {
	return fault.Usage.Errorf(format, args...).Code(fault.Malformed)
}

// Pairs lists the labels as key=value, by key.
func (l Labels) Pairs() (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(l)) {
		pairs = append(pairs, key+"="+l[key])
	}
	return pairs
}
