package cli

import (
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/pflag"

	"cyphers.example/scout/domain/fault"
)

// parser is the flag value behind Value, List and Pairs.
type parser struct {
	set     func(text string) error
	show    func() string
	repeats bool
}

func (p parser) Set(text string) error { return p.set(text) }
func (p parser) String() string        { return p.show() }

// Type is the placeholder in help, unless the flag's usage has a `word` in backquotes.
func (parser) Type() string { return "value" }

// Value is a flag that parse reads into target, whose present value is the default.
func Value[T any](target *T, parse func(string) (T, error)) pflag.Value {
	return parser{
		set: func(text string) error {
			value, err := parse(text)
			if err == nil {
				*target = value
			}
			return err
		},
		show: func() string {
			if reflect.ValueOf(target).Elem().IsZero() {
				return ""
			}
			return fmt.Sprint(*target)
		},
	}
}

// Text is Value for a type that can read itself, such as span.Span.
func Text[T any, P interface {
	*T
	encoding.TextUnmarshaler
}](target P) pflag.Value {
	return Value(target, func(text string) (value T, err error) {
		err = P(&value).UnmarshalText([]byte(text))
		return value, err
	})
}

// OptionalAddr parses the address of a port that can be turned off. It returns "" for off or none.
func OptionalAddr(text string) (string, error) {
	if text = strings.TrimSpace(text); strings.EqualFold(text, "off") || strings.EqualFold(text, "none") {
		return "", nil
	}
	return text, nil
}

// Choice is a flag that takes one of a few words.
func Choice[T ~string](target *T, choices ...T) pflag.Value {
	return Value(target, func(text string) (T, error) {
		if choice := T(strings.ToLower(strings.TrimSpace(text))); slices.Contains(choices, choice) {
			return choice, nil
		}
		words := make([]string, len(choices))
		for i, choice := range choices {
			words[i] = string(choice)
		}
		return "", fault.Usage.Errorf("%q is not a choice", text).Hint("use one of: %s", strings.Join(words, ", "))
	})
}

// List is a repeatable Value. The first value given replaces the default.
func List[T any](target *[]T, parse func(string) (T, error)) pflag.Value {
	var given []T
	return parser{
		repeats: true,
		show:    Value(target, nil).String,
		set: func(text string) error {
			value, err := parse(text)
			if err == nil {
				given = append(given, value)
				*target = given
			}
			return err
		},
	}
}

// Pairs is a repeatable key=value flag, and a table in the config file.
func Pairs[M ~map[string]string](target *M) pflag.Value {
	given := M{}
	return parser{
		repeats: true,
		show:    Value(target, nil).String,
		set: func(text string) error {
			key, value, ok := strings.Cut(text, "=")
			if !ok || key == "" {
				return fault.Usage.Errorf("%q is not a pair", text).Hint("write key=value")
			}
			if earlier, repeated := given[key]; repeated && earlier != value {
				return fault.Usage.Errorf("%q is given two values", key).Hint("give each key once")
			}
			given[key] = value
			*target = given
			return nil
		},
	}
}

// Conceal marks flags whose value may hold a secret, such as a database URL. When one is
// refused, only the parser's hint is shown.
func Conceal(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		mark(flags.Lookup(name), concealedMark)
	}
}

// rewordFlagError replaces those of pflag's messages that repeat a value.
func rewordFlagError(err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return badValue(invalid.GetFlag(), "--"+invalid.GetFlag().Name, invalid.GetValue(), invalid.Unwrap())
	}
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok && unknown.GetSpecifiedShortnames() != "" {
		name, _, _ := strings.Cut(unknown.GetSpecifiedShortnames(), "=")
		return fmt.Errorf("unknown flag: -%s (a flag's name follows two dashes)", name)
	}
	if _, ok := errors.AsType[*pflag.InvalidSyntaxError](err); ok {
		return errors.New("a flag is not written as --name or --name=value")
	}
	return err
}

// Argv is a flag that holds a program and its arguments: a line of words, quoted as for a shell
// but never given to one, or an array, in JSON or in the config file.
func Argv(target *[]string) pflag.Value { return argv{target} }

type argv struct{ words *[]string }

func (a argv) String() string { return shellquote.Join(*a.words...) }
func (argv) Type() string     { return "command" }

func (a argv) Set(line string) (err error) {
	*a.words, err = splitCommand(strings.TrimSpace(line))
	return err
}

// splitCommand does not repeat the line, which may hold a secret.
func splitCommand(line string) (words []string, err error) {
	if strings.HasPrefix(line, "[") {
		if json.Unmarshal([]byte(line), &words) != nil {
			return nil, fault.Usage.Errorf("the command is not an array of strings").Hint(`write it as ["nginx", "-s", "reload"]`)
		}
		return words, nil
	}
	if words, err = shellquote.Split(line); err != nil {
		return nil, fault.Usage.Errorf("the command has an open quote, or ends in a backslash").Hint(`close the quote, or write an array: ["nginx", "-s", "reload"]`)
	}
	for _, bare := range strings.Fields(line) {
		if needsShell(bare) && slices.Contains(words, bare) { // neither quoted nor inside quotes
			return nil, fault.Usage.Errorf("the command has an operator such as && or >, and no shell runs it").Hint("write sh -c '…', or quote that word")
		}
	}
	return words, nil
}

func needsShell(word string) bool { return strings.ContainsAny(word, "&|;<>") }
