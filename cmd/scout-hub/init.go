package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/text"
)

func initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make a new deployment: its CA, policy signer and database",
		Long: "Make a new deployment, and print the two fingerprints that its hosts pin. The CA is generated unless " +
			"--ca-cert supplies one. It never overwrites a deployment, and after a refusal or a kill it can be run again.",
		Example: `  scout-hub init --host hub.example.org
  scout-hub init --host hub.example.org --ca-cert chain.pem --ca-key issuing.key`,
	}
	location, plan := addStorageFlags(cmd.Flags()), addPlanFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if _, err := ca.ParseHosts(plan.Hosts); err != nil {
			return err
		}
		choice, err := plan.choice()
		if err != nil {
			return err
		}
		return location.run(func(s *storage) error {
			outcome, err := s.bootstrap(cmd, choice)
			if err != nil {
				return err
			}
			return cli.Print(cmd, outcome, cli.Line("Made a deployment in %s.", s.dir.Path()), pinFields(outcome.Pins), rootKeyNote(outcome),
				cli.Line("Next, start the Hub, and make a token for your first host:\n  scout-hub serve%[1]s\n  scout-hub token create%[1]s", dataDirArgs(s.dir)))
		})
	}
	return cmd
}

func (s *storage) bootstrap(cmd *cobra.Command, choice setup.Choice) (setup.Outcome, error) {
	// Look before locking: the deployment's own Hub may hold the lock, and stopping it would not help.
	if done, _ := s.dir.IsSetUp(); done {
		if pins, err := s.inspect(cmd); err == nil {
			return setup.Outcome{}, setup.AlreadyExists(pins)
		}
		s.closeStore()
	}
	if err := s.lock(); err != nil {
		return setup.Outcome{}, err
	}
	if err := s.open(cmd); err != nil {
		return setup.Outcome{}, err
	}
	return s.setup().Bootstrap(cmd.Context(), choice)
}

func fingerprintCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fingerprint",
		Short: "Print the two fingerprints that hosts pin",
		Long: "Print the fingerprints of the current CA and policy signer. They are read from the data directory if that is given or holds a " +
			"deployment, and the Hub need not be running. Otherwise the Hub at --admin-url, or the profile's, is asked.",
		Example: "  scout-hub fingerprint",
	}
	login := adminFlags(cmd)
	location := storageFlags{login.dataDir, databaseFlag(cmd.Flags())}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var pins policy.Pins
		err := login.withHubOrStorage(cmd, location, func(hub *client.Client) error {
			info, err := client.Call(cmd.Context(), hub, wire.ShowEnrollInfo, wire.None{})
			pins = info.Pins
			return err
		}, func(s *storage) (err error) {
			pins, err = s.inspect(cmd)
			return err
		})
		if err != nil {
			return err
		}
		return cli.Print(cmd, pins, pinFields(pins))
	}
	return cmd
}

func pinFields(pins policy.Pins) cli.Fields {
	return cli.Fields{{"CA fingerprint", pins.CA.String()}, {"Policy signer fingerprint", pins.Signer.String()}}
}

func rootKeyNote(outcome setup.Outcome) fmt.Stringer {
	if outcome.RootKey == "" {
		return cli.Fields{}
	}
	return cli.Line("Move %s offline. %s", outcome.RootKey, whyMoveRootKey)
}

const whyMoveRootKey = "The Hub does not use it and no backup holds it; it only signs the next issuing CA."

// dataDirArgs returns the --data-dir that a suggested command needs, if any.
func dataDirArgs(dir *hubdir.Dir) string {
	if dir.Path() == defaultDataDir {
		return ""
	}
	return " --data-dir " + text.ShellWord(dir.Path())
}
