package programs

import (
	"regexp"
	"slices"
	"strings"
)

// Subcommand is a command as its parent's --help lists it. Group is empty if it is in none.
type Subcommand struct{ Name, Summary, Group string }

var subcommandLine = regexp.MustCompile(`(?m)^  ([\w-]+) +(.+)$`)

// Subcommands reads the lists of commands in the output of --help.
func Subcommands(help string) (found []Subcommand) {
	_, help, _ = strings.Cut(help, "Usage:\n")
	for _, section := range strings.Split(help, "\n\n")[1:] {
		title, body, _ := strings.Cut(section, ":\n")
		if slices.Contains([]string{"Aliases", "Examples", "Flags", "Global Flags"}, title) {
			continue
		}
		if title == "Available Commands" || title == "Additional Commands" {
			title = ""
		}
		for _, match := range subcommandLine.FindAllStringSubmatch(body, -1) {
			found = append(found, Subcommand{match[1], match[2], title})
		}
	}
	return found
}
