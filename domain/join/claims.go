package join

import (
	"cmp"
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"cyphers.example/scout/domain/lineage"
)

// Claim picks a claim: by a JSON pointer (RFC 6901) if it starts with a slash, and otherwise by its top-level name.
type Claim string

var (
	escape      = strings.NewReplacer("~", "~0", "/", "~1")
	unescape    = strings.NewReplacer("~1", "/", "~0", "~")
	badEscape   = regexp.MustCompile(`~([^01]|$)`)
	placeholder = regexp.MustCompile(`\{[^{}]*\}`)
)

// pointer is the one spelling of a claim, so that two rules cannot make two instances of one machine.
func (c Claim) pointer() string {
	if strings.HasPrefix(string(c), "/") {
		return string(c)
	}
	return "/" + escape.Replace(string(c))
}

func (c Claim) check() error {
	switch pointer := c.pointer(); {
	case c == "" || strings.TrimSpace(string(c)) != string(c) || badEscape.MatchString(pointer):
		return malformed("%.80q is not a claim", c).Hint("give a top-level name, or a JSON pointer such as /a/b, in which ~1 is a slash and ~0 a tilde")
	case slices.Contains([]string{"/iss", "/aud", "/jti"}, pointer) || strings.HasPrefix(pointer, "/aud/"):
		return malformed("the claim %s says nothing of the machine", c).Hint("use a claim that the issuer sets from what the machine is")
	}
	return nil
}

// Claims are a token's payload.
type Claims struct{ object map[string]json.RawMessage }

// ParseClaims reads a payload. It says nothing of who signed it.
func ParseClaims(payload []byte) (claims Claims, _ error) {
	if json.Unmarshal(payload, &claims.object) != nil {
		return Claims{}, lineage.JoinRefusal("the token's payload is not a JSON object")
	}
	return claims, nil
}

// find is nil for a claim that is not there.
func (c Claims) find(claim Claim) json.RawMessage {
	steps := strings.Split(claim.pointer(), "/")[1:]
	value := c.object[unescape.Replace(steps[0])]
	for _, step := range steps[1:] {
		var object map[string]json.RawMessage
		var array []json.RawMessage
		if json.Unmarshal(value, &object) == nil {
			value = object[unescape.Replace(step)]
		} else if i, _ := strconv.Atoi(step); json.Unmarshal(value, &array) == nil && strconv.Itoa(i) == step && 0 <= i && i < len(array) {
			value = array[i]
		} else {
			return nil
		}
	}
	return value
}

func (c Claims) text(claim Claim) (text string, _ error) {
	switch value := c.find(claim); {
	case value == nil:
		return "", lineage.JoinRefusal("the claim %s is missing", claim)
	case json.Unmarshal(value, &text) != nil || value[0] != '"':
		return "", lineage.JoinRefusal("the claim %s is not a string", claim)
	case text == "":
		return "", lineage.JoinRefusal("the claim %s is empty", claim)
	}
	return text, nil
}

// fill replaces each {CLAIM}. What a claim holds is not read as a template again.
func (c Claims) fill(template string) (_ string, failed error) {
	filled := placeholder.ReplaceAllStringFunc(template, func(field string) string {
		value, err := c.text(Claim(field[1 : len(field)-1]))
		failed = cmp.Or(failed, err)
		return value
	})
	return filled, failed
}

func checkTemplate(template string) error {
	if strings.ContainsAny(placeholder.ReplaceAllString(template, ""), "{}") {
		return malformed("%.80q has a brace that is not part of a {CLAIM}", template).Hint("write each claim as {sub} or {/a/b}")
	}
	for _, field := range placeholder.FindAllString(template, -1) {
		if err := Claim(field[1 : len(field)-1]).check(); err != nil {
			return err
		}
	}
	return nil
}

// ClaimAs decodes a claim, and reports whether it is there and of that type.
func ClaimAs[T any](c Claims, claim Claim) (value T, ok bool) {
	var found *T
	if json.Unmarshal(c.find(claim), &found) != nil || found == nil {
		return value, false
	}
	return *found, true
}

// Digest is the same for every encoding and signature of one payload.
func (c Claims) Digest() string {
	encoded, _ := json.Marshal(c.object) // it was decoded from JSON
	return hash(string(encoded))
}
