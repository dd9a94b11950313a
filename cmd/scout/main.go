// Scout gives a host an identity that it proves with mTLS, that renews itself, and whose key
// can live in a TPM or an HSM.
package main

import (
	"os"

	"github.com/spf13/cobra"

	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
)

const (
	defaultConfig  = "/etc/scout/config.toml"
	defaultDataDir = "/opt/cyphers/data"
)

func main() { os.Exit(cli.Main(rootCommand(), cli.DefaultConfig(defaultConfig))) }

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "scout",
		Short: "Give this host an identity that renews itself",
		Long: `Scout enrolls this host with a Hub, keeps its certificate fresh and keeps it connected.

Settings come from flags, then the environment (SCOUT_DATA_DIR for --data-dir), then the config file.`,
		Example: `  scout enroll --hub-url https://hub.example.org --token-file token.txt \
      --ca-fingerprint sha256:… --policy-signer-fp sha256:…
  scout run
  scout status`,
	}
	h := &host{}
	h.DataDir = defaultDataDir
	root.PersistentFlags().Var(cli.Value(&h.DataDir, parseDataDir), "data-dir", "`directory` that holds the identity")
	cli.AddGroup(root, "Get and keep this host's identity", enrollCommand(h), runCommand(h), rotateCommand(h), resetCommand(h))
	cli.AddGroup(root, "Check this host", statusCommand(h), doctorCommand(h), tpmInfoCommand())
	cli.AddGroup(root, "Use from other programs", workloadCommand(), reportCommand(h))
	return root
}

// parseDataDir catches a script's unset variable.
func parseDataDir(text string) (string, error) {
	if text == "" {
		return "", fault.Usage.Errorf("it is empty").Hint("name a directory, or leave it out for %s", defaultDataDir)
	}
	return text, nil
}
