package main

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/setupweb"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

// firstBoot finds or bootstraps the deployment, before `serve` opens any port.
type firstBoot struct {
	location        storageFlags
	plan            *planFlags
	setup, generate bool
	addr            netip.AddrPort

	// The page needs to know whether config gives users, and which URL hosts will be told.
	hasUsers bool
	hubURL   func(firstHost string) string
}

// firstBootFlags also adds --data-dir, --database and --host.
func firstBootFlags(cmd *cobra.Command) *firstBoot {
	flags := cmd.Flags()
	b := &firstBoot{location: addStorageFlags(flags), plan: addPlanFlags(flags), addr: netip.MustParseAddrPort("127.0.0.1:7445")}
	flags.BoolVar(&b.setup, "setup", false, "if there is no deployment yet, serve a page on which to make it")
	flags.Var(cli.Value(&b.addr, setupweb.ParseAddr), "setup-addr", "loopback `address` of the setup page")
	flags.BoolVar(&b.generate, "generate", false, "if there is no deployment yet, make it for --host without asking")
	return b
}

// open returns locked, open storage that holds a deployment. It also applies the overlay to cmd's flags.
func (b *firstBoot) open(cmd *cobra.Command) (*storage, error) {
	s, err := b.location.find()
	if err != nil {
		return nil, err
	}
	if err := b.ready(cmd, s); err != nil {
		s.finish(cmd.Context().Err() == nil) // a signal is not a refusal
		return nil, err
	}
	s.hosts = b.plan.Hosts
	return s, nil
}

func (b *firstBoot) ready(cmd *cobra.Command, s *storage) error {
	mayBootstrap := b.setup || b.generate
	if !mayBootstrap {
		// A mistyped directory or database is refused before anything is made there.
		if _, err := s.inspect(cmd); err != nil {
			return err
		}
		s.closeStore()
	}
	if err := s.lock(); err != nil {
		return err
	}
	if err := s.open(cmd); err != nil {
		return err
	}
	var outcome setup.Outcome
	var err error
	if outcome.Pins, err = s.setup().Join(cmd.Context()); errors.Is(err, ports.ErrNotFound) && mayBootstrap {
		outcome, err = b.bootstrap(cmd, s)
	}
	if err == nil && mayBootstrap {
		err = cli.Print(cmd, outcome, pinFields(outcome.Pins), rootKeyNote(outcome))
	}
	if err != nil {
		return err
	}
	overlay, err := s.dir.Overlay()
	if err != nil {
		return err
	}
	return cli.Overlay(cmd, s.dir.OverlayPath(), overlay)
}

func (b *firstBoot) bootstrap(cmd *cobra.Command, s *storage) (outcome setup.Outcome, err error) {
	choice, err := b.plan.choice()
	if err != nil {
		return outcome, err
	}
	if b.generate || len(choice.Hosts) > 0 && len(choice.Certs) > 0 {
		outcome, err = s.setup().Bootstrap(cmd.Context(), choice)
	} else {
		outcome, err = setupweb.Page{
			Given: choice, Found: s.setup().Bootstrap,
			HasUsers:         b.hasUsers,
			HasClusterSecret: cli.Given(cmd, "cluster-secret") || cli.Given(cmd, "cluster-secret-file"),
			Steps:            func(outcome setup.Outcome) []setupweb.Step { return nextSteps(s, outcome, b.hubURL) },
		}.Serve(cmd.Context(), b.addr, func(url string) error {
			return cli.Print(cmd, map[string]string{"setup_url": url},
				cli.Line("To set this Hub up, open\n\n  %s\n\nFrom another machine, first run: ssh -L %[2]d:%[3]s THIS_HOST\n", url, b.addr.Port(), b.addr))
		})
	}
	// Another Hub on this database may have bootstrapped first. Then join its deployment.
	if _, exists := errors.AsType[setup.Exists](err); err == nil || exists {
		outcome.Pins, err = s.setup().Join(cmd.Context())
	}
	return outcome, err
}

func nextSteps(s *storage, outcome setup.Outcome, hubURL func(string) string) (steps []setupweb.Step) {
	here := dataDirArgs(s.dir)
	if outcome.RootKey != "" {
		steps = append(steps, setupweb.Step{ID: "root-key", Title: "Move the root key offline", Help: whyMoveRootKey, Line: outcome.RootKey})
	}
	steps = append(steps, setupweb.Step{
		ID: "token-create", Title: "Make a token, on this machine", Line: "scout-hub token create" + here,
		Help: "It lets one host enroll, and prints the next line with the token filled in.",
	})
	if len(outcome.Hosts) > 0 {
		steps = append(steps, setupweb.Step{
			ID: "enroll", Title: "Enroll your first host", Help: "Run this there, with the token in place of TOKEN. Then “scout run” keeps it renewed.",
			Line: fmt.Sprintf("scout enroll --hub-url %s --ca-fingerprint %s --policy-signer-fp %s --token TOKEN",
				text.ShellWord(hubURL(outcome.Hosts[0])), outcome.CA, outcome.Signer),
		})
	}
	return append(steps, setupweb.Step{
		ID: "backup", Title: "Take a backup", Line: "scout-hub backup scout-hub.backup" + here,
		Help: "It holds the CA's key, so keep it as safe as this machine.",
	})
}
