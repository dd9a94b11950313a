package workload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// ParseRules reads rules as they are exported. It refuses an unknown, empty or repeated field, since
// encoding/json would drop that condition, and so widen its rule.
func ParseRules(content []byte) (rules Rules, err error) {
	decoder := json.NewDecoder(bytes.NewReader(content))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&rules)
	atLine := func(offset int64, err error) error {
		return fmt.Errorf("line %d: %w", 1+bytes.Count(content[:min(offset, int64(len(content)))], []byte("\n")), err)
	}
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return rules, atLine(syntax.Offset, err)
	}
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return rules, atLine(mistyped.Offset, fmt.Errorf("a JSON %s does not belong there", mistyped.Value))
	}
	switch {
	case errors.Is(err, io.EOF):
		return rules, errors.New("it is empty")
	case errors.Is(err, io.ErrUnexpectedEOF):
		return rules, errors.New("it ends in the middle of the JSON")
	case err != nil:
		return rules, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return rules, errors.New("more follows the JSON object")
	}
	decoder = json.NewDecoder(bytes.NewReader(content))
	if err := checkSpelledOut(decoder, "the file", false); err != nil {
		return rules, atLine(decoder.InputOffset(), err)
	}
	return rules, nil
}

// checkSpelledOut walks the next value, which is known to fit Rules. A label's value may be the empty text.
func checkSpelledOut(decoder *json.Decoder, field string, isLabel bool) error {
	token, err := decoder.Token()
	if err != nil {
		return err
	}
	if token == nil || token == "" && !isLabel {
		return fmt.Errorf("%s has no value: give one, or leave it out", field)
	}
	if _, opens := token.(json.Delim); !opens {
		return nil
	}
	hasLabels, seen := sameField(field) == sameField(`"labels"`), map[string]bool{}
	for decoder.More() {
		inner := "an entry of " + field
		if token == json.Delim('{') {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			inner = fmt.Sprintf("%q", key)
			name := inner
			if !hasLabels {
				name = sameField(inner)
			}
			if seen[name] {
				return fmt.Errorf("%.80s is given twice", inner)
			}
			seen[name] = true
		}
		if err := checkSpelledOut(decoder, inner, hasLabels); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

// sameField is equal for the spellings that encoding/json takes for one field.
func sameField(name string) string { return strings.ToLower(strings.ToUpper(name)) }
