//go:build compat

package compat

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
)

// document is decoded JSON of any shape. A release's output is not read into today's types, which
// would hide a field that they have lost.
type document = any

// leniency names the fields, at any depth, that two runs of one version would not agree on.
type leniency struct {
	changing []string // only their JSON type must stay
	growing  []string // arrays that may gain items at the end
}

// losses lists what before has, and after lacks or has changed. After may have more fields.
func (l leniency) losses(path string, before, after document) (lost []string) {
	name := path[strings.LastIndex(path, ".")+1:]
	if reflect.TypeOf(before) != reflect.TypeOf(after) {
		return []string{fmt.Sprintf("%s was %v, and is %v", path, before, after)}
	}
	if slices.Contains(l.changing, name) {
		return nil
	}
	switch before := before.(type) {
	case map[string]document:
		for _, key := range slices.Sorted(maps.Keys(before)) {
			if value, kept := after.(map[string]document)[key]; kept {
				lost = append(lost, l.losses(path+"."+key, before[key], value)...)
			} else {
				lost = append(lost, path+"."+key+" is gone")
			}
		}
	case []document:
		after := after.([]document)
		if len(after) < len(before) || len(after) > len(before) && !slices.Contains(l.growing, name) {
			return []string{fmt.Sprintf("%s had %d items, and has %d: %v", path, len(before), len(after), after)}
		}
		for i := range before {
			lost = append(lost, l.losses(fmt.Sprintf("%s[%d]", path, i), before[i], after[i])...)
		}
	default:
		if before != after {
			lost = append(lost, fmt.Sprintf("%s was %v, and is %v", path, before, after))
		}
	}
	return lost
}

func (l leniency) wantWhole(t *testing.T, what string, before, after document) {
	t.Helper()
	for _, loss := range l.losses(what, before, after) {
		t.Error(loss)
	}
}

// shape lists each field's path with its JSON type. It stays out of warnings, which come and go.
func shape(path string, value document) []string {
	fields := []string{fmt.Sprintf("%s (%T)", path, value)}
	switch value := value.(type) {
	case nil:
		return nil
	case map[string]document:
		for key, inner := range value {
			fields = append(fields, shape(path+"."+key, inner)...)
		}
	case []document:
		for _, item := range value {
			if !strings.HasSuffix(path, ".warnings") {
				fields = append(fields, shape(path+"[]", item)...)
			}
		}
	}
	slices.Sort(fields)
	return slices.Compact(fields)
}

func decode(t *testing.T, text string) (value document) {
	t.Helper()
	rig.OK(t, json.Unmarshal([]byte(text), &value))
	return value
}

func TestOnlyALossCountsAsOne(t *testing.T) {
	t.Parallel()
	const before = `{"name": "a", "seen": 1, "log": [1], "keys": [{"pin": "x"}], "chip": null}`
	l := leniency{changing: []string{"seen"}, growing: []string{"log"}}
	for _, c := range []struct {
		from, to string
		losses   int
	}{
		{`"pin": "x"`, `"pin": "x", "more": 1`, 0},
		{`"seen": 1`, `"seen": 2`, 0},
		{`[1]`, `[1, 2]`, 0},
		{`"seen": 1`, `"seen": "1"`, 1},
		{`[1]`, `[2, 1]`, 1},
		{`[1]`, `[]`, 1},
		{`"x"`, `"y"`, 1},
		{`"chip"`, `"tpm"`, 1},
		{`"x"}`, `"x"}, {}`, 1},
	} {
		if lost := l.losses("", decode(t, before), decode(t, strings.Replace(before, c.from, c.to, 1))); len(lost) != c.losses {
			t.Errorf("%s to %s: got %q, want %d losses", c.from, c.to, lost, c.losses)
		}
	}
}
