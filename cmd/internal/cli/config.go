package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// DefaultConfig names the file that is read, if it exists, when --config is not given.
func DefaultConfig(path string) Option {
	return func(p *program) { p.defaultConfig = path }
}

// Section decodes a part of the config file that no flag stands for, such as [[users]],
// into a value with toml tags. Unknown keys inside it are errors too.
func Section[T any](key string, into *T) Option {
	return func(p *program) { p.sections = append(p.sections, section{key, reflect.ValueOf(into).Elem()}) }
}

type section struct {
	key  string
	into reflect.Value
}

// configFile holds a file's values by key, as TOML typed them.
type configFile struct {
	path   string
	values map[string]any
}

func (p *program) readConfig(required bool) (configFile, error) {
	if p.configPath == "" {
		return configFile{}, nil
	}
	content, err := os.ReadFile(p.configPath)
	if errors.Is(err, fs.ErrNotExist) && !required {
		return configFile{}, nil
	}
	if err != nil {
		return configFile{}, fault.Usage.Errorf("cannot read the config file: %w", err).
			Hint("check the path and who may read it, or name another file with --config")
	}
	return p.parseConfig(text.Decode(content))
}

// parseConfig decodes into a struct with a field for each key, because only for a struct
// does the TOML library say on which line an unknown key is.
func (p *program) parseConfig(content []byte) (configFile, error) {
	keys := p.settingKeys()
	var fields []reflect.StructField
	add := func(key string, of reflect.Type) {
		tag := reflect.StructTag(fmt.Sprintf("toml:%q", key))
		fields = append(fields, reflect.StructField{Name: fmt.Sprint("F", len(fields)), Type: of, Tag: tag})
	}
	for _, key := range keys {
		add(key, reflect.TypeFor[any]())
	}
	for _, s := range p.sections {
		add(s.key, s.into.Type())
	}
	decoded := reflect.New(reflect.StructOf(fields))
	if err := toml.NewDecoder(bytes.NewReader(content)).DisallowUnknownFields().Decode(decoded.Interface()); err != nil {
		return configFile{}, p.badConfig(err, keys)
	}

	file := configFile{path: p.configPath, values: map[string]any{}}
	for i, key := range keys {
		file.values[key] = decoded.Elem().Field(i).Interface()
	}
	for i, s := range p.sections {
		s.into.Set(decoded.Elem().Field(len(keys) + i))
	}
	return file, nil
}

// settingKeys lists the keys of all commands, since they share one file.
func (p *program) settingKeys() []string {
	keys := map[string]bool{}
	collect := func(flag *pflag.Flag) {
		if !perInvocation(flag) && flag.Name != configFlag {
			keys[underscored(flag.Name)] = true
		}
	}
	walk(p.root, func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(collect)
		cmd.PersistentFlags().VisitAll(collect)
	})
	return slices.Sorted(maps.Keys(keys))
}

// badConfig names the line but never quotes it, since it may hold a secret.
func (p *program) badConfig(err error, keys []string) error {
	if strict, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		var unknown []string
		hint := "a key is a flag's name with underscores; flags for a single run, such as --yes, have no key"
		for _, missing := range strict.Errors {
			line, _ := missing.Position()
			key := strings.Join(missing.Key(), ".")
			unknown = append(unknown, fmt.Sprintf("%q on line %d", key, line))
			if slices.Contains(keys, underscored(key)) {
				hint = "write it as " + underscored(key)
			}
		}
		return fault.Usage.Errorf("%s: unknown key %s", p.configPath, strings.Join(unknown, ", ")).Hint("%s", hint)
	}
	where := p.configPath
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		where = fmt.Sprintf("%s, line %d", where, line)
	}
	return fault.Usage.Errorf("%s: %s", where, strings.TrimPrefix(err.Error(), "toml: ")).
		Hint(`the file is TOML, where text goes in quotes: key = "value"`)
}

func (f configFile) apply(flag *pflag.Flag) error {
	key := underscored(flag.Name)
	value := f.values[key]
	if value == nil {
		return nil
	}
	where := key + " in " + f.path
	texts, many, ok := flatten(value)
	_, isArgv := flag.Value.(argv)
	if _, isArray := value.([]any); isArgv && isArray {
		texts, many = []string{argv{&texts}.String()}, false
	}
	switch {
	case many && !repeatable(flag):
		return fault.Usage.Errorf("%s takes a single value", where).Hint(`write it as %s = "…"`, key)
	case !ok:
		return fault.Usage.Errorf("%s holds something other than text, a whole number, true or false", where).
			Hint("put it in quotes, and likewise any key that has a dot")
	}
	flag.Changed = true
	mark(flag, fromFileMark)
	return set(flag, where, texts)
}

// flatten writes a value as on the command line: an array as its items, a table as k=v.
func flatten(value any) (texts []string, many, ok bool) {
	ok = true
	add := func(prefix string, item any) {
		switch item.(type) {
		case string, bool, int64: // not floats or dates, which would not come out as typed: 1.10 is 1.1
			texts = append(texts, prefix+fmt.Sprint(item))
		default:
			ok = false
		}
	}
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			add("", item)
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			add(key+"=", value[key])
		}
	default:
		add("", value)
		return texts, false, ok
	}
	return texts, true, ok
}
