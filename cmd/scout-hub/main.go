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

	cli.AddGroup(root, "Run a Hub", initCommand(), serveCommand(users), settingsCommand(), backupCommand(), restoreCommand())
	cli.AddGroup(root, "Enroll hosts", tokenCommand(), joinCommand(), installerCommand(), fingerprintCommand())
	cli.AddGroup(root, "Manage the fleet", agentCommand(), consoleCommand(), auditCommand(), policyCommand())
	cli.AddGroup(root, "Give services an identity", workloadCommand(), bundleCommand())
	cli.AddGroup(root, "Replace keys and certificates", caCommand(), signerCommand(), keyCommand(), certCommand())
	cli.AddGroup(root, "Log in and manage operators", loginCommand(), whoamiCommand(), logoutCommand(), userCommand(), ssoCommand())

	return root, []cli.Option{cli.DefaultConfig(defaultConfig), cli.Section("users", users)}
}

// dataDirFlag adds --data-dir.
func dataDirFlag(flags *pflag.FlagSet) *string {
	return flags.String("data-dir", defaultDataDir, "the Hub's data `directory`")
}

// group is a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: name, Short: short}
	cmd.AddCommand(commands...)
	return withExamples(cmd)
}

// withExamples gives a command the first example of each command under it.
func withExamples(cmd *cobra.Command) *cobra.Command {
	var examples []string
	for _, command := range cmd.Commands() {
		for line := range strings.SplitSeq(command.Example, "\n") {
			examples = append(examples, line)
			if !strings.HasSuffix(line, `\`) {
				break
			}
		}
	}
	cmd.Example = strings.Join(examples, "\n")
	return cmd
}
