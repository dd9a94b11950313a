// Package jsondoc rewrites stored JSON without losing the fields that a later release added.
package jsondoc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Rewrite encodes next, and copies into it every field of stored that T does not have, at any
// depth. A field, map entry or list entry that T has and next lacks stays removed.
//
// An object in a list is identified by its first field, so T must declare the identifying field
// first. If two entries share it and the list changes, neither keeps its unknown fields.
func Rewrite[T any](stored []byte, next T) ([]byte, error) {
	encoded, err := json.Marshal(next)
	if err != nil || len(stored) == 0 {
		return encoded, err
	}
	// What survives a round trip through T is what T knows.
	var before T
	if err := json.Unmarshal(stored, &before); err != nil {
		return nil, err
	}
	known, err := json.Marshal(before)
	return merge(encode(json.RawMessage(stored)), known, encoded), err
}

type (
	object map[string]json.RawMessage
	list   []json.RawMessage
)

// merge takes one value as it is stored, as T sees the stored one, and as T has changed it.
func merge(stored, known, next json.RawMessage) json.RawMessage {
	if bytes.Equal(stored, known) {
		return next
	}
	if s, k, n := decode[object](stored), decode[object](known), decode[object](next); k != nil && n != nil {
		for name, value := range s {
			if n[name] != nil {
				n[name] = merge(value, k[name], n[name])
			} else if !k.has(name) {
				n[name] = value
			}
		}
		return encode(n)
	}
	if s, k, n := decode[list](stored), decode[list](known), decode[list](next); len(s) == len(k) && len(n) > 0 {
		if bytes.Equal(known, next) {
			return stored
		}
		was := k.index()
		for id, to := range n.index() {
			if from := was[id]; len(from) == 1 && len(to) == 1 {
				n[to[0]] = merge(s[from[0]], k[from[0]], n[to[0]])
			}
		}
		return encode(n)
	}
	return next
}

// has ignores case, as encoding/json does when it fills a struct.
func (o object) has(name string) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(o)), func(other string) bool { return strings.EqualFold(name, other) })
}

// index gives the positions of a list's objects by the value of their first field.
func (l list) index() map[string][]int {
	positions := map[string][]int{}
	for i, entry := range l {
		decoder := json.NewDecoder(bytes.NewReader(entry))
		brace, _ := decoder.Token()
		name, _ := decoder.Token()
		if id := new(json.RawMessage); brace == json.Delim('{') && decoder.Decode(id) == nil {
			key := fmt.Sprintf("%q:%s", name, *id)
			positions[key] = append(positions[key], i)
		}
	}
	return positions
}

// decode returns nil for a value of another kind.
func decode[T object | list](value json.RawMessage) (decoded T) {
	_ = json.Unmarshal(value, &decoded)
	return decoded
}

// encode returns compact JSON. It cannot fail, since every part of the value was parsed as JSON.
func encode[T object | list | json.RawMessage](value T) json.RawMessage {
	encoded, _ := json.Marshal(value)
	return encoded
}
