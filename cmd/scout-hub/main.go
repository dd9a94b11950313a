// Command scout-hub is the CA, the enrollment service and the NATS broker of a fleet of
// Scouts, and the tool that manages them.
package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/cmd/internal/cli"
)

const (
	defaultDataDir = "/var/lib/scout-hub"
	defaultConfig  = "/etc/scout-hub/config.toml"
)

func main() {
	root, options := program()
	os.Exit(cli.Main(root, options...))
}

func program() (*cobra.Command, []cli.Option) {
	root := &cobra.Command{
		Use:   "scout-hub",
		Short: "The CA, enrollment service and broker for a fleet of Scouts",
		Example: `  scout-hub init --host hub.example.org
  scout-hub serve &
  scout-hub token create`,
	}
	users := new(configUsers)

	root.AddCommand(initCommand(), serveCommand(users), fingerprintCommand(), backupCommand(), restoreCommand())
	root.AddCommand(tokenCommand(), joinCommand(), installerCommand(), agentCommand(), workloadCommand())
	root.AddCommand(loginCommand(), whoamiCommand(), logoutCommand(), consoleCommand(), ssoCommand())
	root.AddCommand(userCommand(), settingsCommand(), auditCommand())
	root.AddCommand(caCommand(), signerCommand(), policyCommand(), certCommand(), keyCommand(), bundleCommand())

	return root, []cli.Option{cli.DefaultConfig(defaultConfig), cli.Section("users", users)}
}

// dataDirFlag adds --data-dir.
func dataDirFlag(flags *pflag.FlagSet) *string {
	return flags.String("data-dir", defaultDataDir, "the Hub's data `directory`")
}

// group is a command that only holds others. It shows the first example of each.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	var examples []string
	for _, command := range commands {
		first, _, _ := strings.Cut(command.Example, "\n")
		examples = append(examples, first)
	}
	cmd := &cobra.Command{Use: name, Short: short, Example: strings.Join(examples, "\n")}
	cmd.AddCommand(commands...)
	return cmd
}
