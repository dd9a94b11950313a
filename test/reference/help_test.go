package reference

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"cyphers.example/scout/test/rig/programs"
)

// command is what a command's --help says.
type command struct {
	path, usage, summary, examples string
	flags                          []option
	children                       []*command // by name, without cobra's own
	listed                         []programs.Subcommand
}

type option struct{ name, value, meaning string }

var flagLine = regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[\w-]+)(?: (\S+))? {2,}(.+)$`)

func section(help, title string) string {
	_, rest, _ := strings.Cut(help, title+":\n")
	body, _, _ := strings.Cut(rest, "\n\n")
	return body
}

func readHelp(t *testing.T, path, summary string) *command {
	help := programs.Command{Args: append(strings.Fields(path), "--help")}.Run(t).OK().Stdout
	c := &command{path: path, summary: summary, examples: section(help, "Examples")}
	c.usage = strings.TrimSuffix(strings.TrimSpace(section(help, "Usage")), " [flags]")
	for _, match := range flagLine.FindAllStringSubmatch(section(help, "\nFlags")+"\n"+section(help, "Global Flags"), -1) {
		if match[1] != "--help" && match[1] != "--version" {
			c.flags = append(c.flags, option{match[1], match[2], match[3]})
		}
	}
	c.listed = programs.Subcommands(help)
	for _, sub := range c.listed {
		if sub.Name != "help" && sub.Name != "completion" {
			c.children = append(c.children, readHelp(t, path+" "+sub.Name, sub.Summary))
		}
	}
	slices.SortFunc(c.children, func(a, b *command) int { return strings.Compare(a.path, b.path) })
	return c
}

// all returns the command and those under it.
func (c *command) all() []*command {
	all := []*command{c}
	for _, child := range c.children {
		all = append(all, child.all()...)
	}
	return all
}

func (c *command) leaves() []*command {
	return slices.DeleteFunc(c.all(), func(c *command) bool { return len(c.children) > 0 })
}

var helps struct {
	sync.Once
	scout, hub *command
}

func both(t *testing.T) (scout, hub *command) {
	helps.Do(func() { helps.scout, helps.hub = readHelp(t, "scout", ""), readHelp(t, "scout-hub", "") })
	return helps.scout, helps.hub
}

func TestEveryCommandsHelpHasAnExampleOfItself(t *testing.T) {
	scout, hub := both(t)
	cobras := append(readHelp(t, "scout completion", "").all(), readHelp(t, "scout help", ""))
	for _, c := range slices.Concat(scout.all(), hub.all(), cobras) {
		if !strings.Contains(c.examples, c.path+" ") && !strings.Contains(c.examples+"\n", c.path+"\n") {
			t.Errorf("`%s --help` has no example", c.path)
		}
		checkCommandLines(t, "the help of "+c.path, c.examples)
	}
}

func TestEveryLongListOfCommandsIsGroupedByTask(t *testing.T) {
	const longestPlainList = 6
	scout, hub := both(t)
	for _, c := range append(scout.all(), hub.all()...) {
		needsGroups := len(c.listed) > longestPlainList ||
			slices.ContainsFunc(c.listed, func(sub programs.Subcommand) bool { return sub.Group != "" })
		for _, sub := range c.listed {
			if needsGroups && sub.Group == "" {
				t.Errorf("`%s %s` is in no group: add it with cli.AddGroup", c.path, sub.Name)
			}
		}
	}
}

// A command line runs to the end of its line or code span, or to the shell's next operator.
var commandLine = regexp.MustCompile("(?:^|[\\s`(])(scout(?:-hub)?(?: +[^\\s`|&;<>#)]+)+)")

// checkCommandLines finds the flags that their command does not have.
func checkCommandLines(t *testing.T, where, text string) {
	t.Helper()
	scout, hub := both(t)
	commands := append(scout.leaves(), hub.leaves()...)
	for _, match := range commandLine.FindAllStringSubmatch(strings.ReplaceAll(text, "\\\n", ""), -1) {
		words := strings.Fields(match[1])
		line := strings.Join(words, " ") + " "
		i := slices.IndexFunc(commands, func(c *command) bool { return strings.HasPrefix(line, c.path+" ") })
		if i < 0 {
			continue // the name of a user, a service or a group of commands
		}
		for _, word := range words {
			name, _, _ := strings.Cut(word, "=")
			if strings.HasPrefix(name, "--") && name != "--help" && !slices.ContainsFunc(commands[i].flags, func(o option) bool { return o.name == name }) {
				t.Errorf("%s: `%s` has no flag %s", where, commands[i].path, name)
			}
		}
	}
}
