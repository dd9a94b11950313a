package cli

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/pflag"

	"cyphers.example/scout/domain/fault"
)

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
