package main

import (
	"errors"
	"net/netip"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/setupweb"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/ports"
)

// firstBoot finds or bootstraps the deployment, before `serve` opens any port.
type firstBoot struct {
	location        storageFlags
	plan            *planFlags
	setup, generate bool
	addr            netip.AddrPort

	// The page needs to know which ports the Hub will open, and whether config gives users.
	options  *serveOptions
	hasUsers bool

	// page is nil unless the setup page was opened, and hub until the Hub has started.
	page *setupweb.Session
	hub  *hub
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
		outcome, err = b.askOnPage(cmd, s, choice)
	}
	// Another Hub on this database may have bootstrapped first. Then join its deployment.
	if _, exists := errors.AsType[setup.Exists](err); err == nil || exists {
		outcome.Pins, err = s.setup().Join(cmd.Context())
	}
	return outcome, err
}
