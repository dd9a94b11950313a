package cli

import (
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/domain/fault"
)

const (
	configFlag = "config"
	jsonFlag   = "json"

	// Annotations on a flag.
	perInvocationMark = "cli_per_invocation"
	concealedMark     = "cli_concealed"
	fromEnvMark       = "cli_from_env"
	fromFileMark      = "cli_from_file"

	// An annotation on a command.
	flagsOnlyMark = "cli_flags_only"
)

// Confirmations and the output format never come from a file or the environment.
var alwaysPerInvocation = []string{"yes", "force", "replace", "dry-run", jsonFlag, "help", "version"}

// PerInvocation marks flags that only the command line can set, such as a filter that
// shares its name with a setting. --yes, --force, --replace, --dry-run and --json always are.
func PerInvocation(flags *pflag.FlagSet, names ...string) {
	for _, name := range names {
		mark(flags.Lookup(name), perInvocationMark)
	}
}

// FlagsOnly makes a command take nothing from the environment or the config file, which it does not even open.
// Call it after the command has all its flags.
func FlagsOnly(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { mark(flag, perInvocationMark) })
	if cmd.Annotations == nil {
		cmd.Annotations = map[string]string{}
	}
	cmd.Annotations[flagsOnlyMark] = "true"
}

// Given reports whether a flag, the environment or the config file gave this setting.
func Given(cmd *cobra.Command, name string) bool { return cmd.Flags().Changed(name) }

// OnCommandLine reports whether a flag gave this setting.
func OnCommandLine(cmd *cobra.Command, name string) bool {
	flag := cmd.Flags().Lookup(name)
	return flag.Changed && !marked(flag, fromFileMark) && !marked(flag, fromEnvMark)
}

// Overlay fills in the settings that were not Given, from values by flag name. It skips those
// that this command lacks. Errors name the source.
func Overlay(cmd *cobra.Command, source string, values map[string][]string) error {
	for name, texts := range values {
		if flag := cmd.Flags().Lookup(name); flag != nil && !flag.Changed && !perInvocation(flag) {
			if err := set(flag, name+" in "+source, texts); err != nil {
				return err
			}
		}
	}
	return nil
}

// loadSettings fills in what the command line left out. A repeatable flag takes all its
// values from one source: the first that has any.
func (p *program) loadSettings(cmd *cobra.Command) error {
	if cmd.Annotations[flagsOnlyMark] != "" {
		return nil
	}
	var open []*pflag.Flag
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if !flag.Changed && !perInvocation(flag) {
			open = append(open, flag)
		}
	})
	for _, flag := range open {
		if err := p.setFromEnv(flag); err != nil {
			return err
		}
	}
	file, err := p.readConfig(Given(cmd, configFlag))
	if err != nil {
		return err
	}
	for _, flag := range open {
		if !flag.Changed {
			if err := file.apply(flag); err != nil {
				return err
			}
		}
	}
	return nil
}

// setFromEnv takes an empty variable as unset, and commas as separating repeated values.
func (p *program) setFromEnv(flag *pflag.Flag) error {
	name := strings.ToUpper(underscored(p.root.Name() + "_" + flag.Name))
	value := strings.TrimSpace(os.Getenv(name))
	if value == "" {
		return nil
	}
	texts := []string{value}
	if repeatable(flag) {
		texts = strings.FieldsFunc(value, func(r rune) bool { return r == ',' })
		for i := range texts {
			texts[i] = strings.TrimSpace(texts[i])
		}
	}
	flag.Changed = true
	mark(flag, fromEnvMark)
	return set(flag, name, texts)
}

func set(flag *pflag.Flag, where string, texts []string) error {
	for _, text := range texts {
		if err := flag.Value.Set(text); err != nil {
			return badValue(flag, where, text, err)
		}
	}
	return nil
}

// badValue passes on a parser's message and hint, unless the message might quote a secret.
func badValue(flag *pflag.Flag, where, text string, err error) error {
	hint := fault.HintOf(err)
	switch _, parsed := flag.Value.(parser); {
	case marked(flag, concealedMark):
		return fault.Usage.Errorf("%s: the value is not valid", where).Hint("%s", hint)
	case parsed || hint != "":
		return fault.Usage.Errorf("%s: %w", where, err)
	case flag.Value.Type() == "bool":
		return fault.Usage.Errorf("%s: %q is neither true nor false", where, text)
	default:
		return fault.Usage.Errorf("%s: %q is not a valid %s", where, text, flag.Value.Type())
	}
}

// precedence ranks the source of a setting. It is 0 for one that was not given.
func precedence(flag *pflag.Flag) int {
	switch {
	case !flag.Changed:
		return 0
	case marked(flag, fromFileMark):
		return 1
	case marked(flag, fromEnvMark):
		return 2
	default:
		return 3
	}
}

func perInvocation(flag *pflag.Flag) bool {
	return marked(flag, perInvocationMark) || slices.Contains(alwaysPerInvocation, flag.Name)
}

func repeatable(flag *pflag.Flag) bool {
	if own, ok := flag.Value.(parser); ok {
		return own.repeats
	}
	_, slice := flag.Value.(pflag.SliceValue)
	return slice || flag.Value.Type() == "stringToString"
}

func mark(flag *pflag.Flag, name string) {
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[name] = nil
}

func marked(flag *pflag.Flag, name string) bool {
	_, ok := flag.Annotations[name]
	return ok
}

func underscored(name string) string { return strings.ReplaceAll(name, "-", "_") }
