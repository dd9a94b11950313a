package main

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/setupweb"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/ports"
)

// boot is the part of `serve` that comes before any listener: it finds the deployment, or makes it.
type boot struct {
	where           siteFlags
	plan            *planFlags
	setup, generate bool
	addr            netip.AddrPort

	// The page needs to know whether config gives users, and which URL hosts will be told.
	hasUsers bool
	hubURL   func(firstHost string) string
}

// bootFlags also adds --data-dir, --database and --host.
func bootFlags(cmd *cobra.Command) *boot {
	flags := cmd.Flags()
	b := &boot{where: addSiteFlags(flags), plan: addPlanFlags(flags), addr: netip.MustParseAddrPort("127.0.0.1:7445")}
	flags.BoolVar(&b.setup, "setup", false, "if there is no deployment yet, serve a page on which to make it")
	flags.Var(cli.Value(&b.addr, setupweb.ParseAddr), "setup-addr", "loopback `address` of the setup page")
	flags.BoolVar(&b.generate, "generate", false, "if there is no deployment yet, make it for --host without asking")
	return b
}

// open returns the site, locked and open, with a deployment in it. By then the overlay has
// filled in the command's flags.
func (b *boot) open(cmd *cobra.Command) (*site, error) {
	site, err := b.where.find()
	if err != nil {
		return nil, err
	}
	if err := b.ready(cmd, site); err != nil {
		if site.close(); cmd.Context().Err() == nil { // a signal is no refusal
			site.undo()
		}
		return nil, err
	}
	site.hosts = b.plan.Hosts
	return site, nil
}

func (b *boot) ready(cmd *cobra.Command, site *site) error {
	mayFound := b.setup || b.generate
	if !mayFound {
		// A mistyped directory or database is refused before anything is made there.
		if _, err := site.inspect(cmd); err != nil {
			return err
		}
		site.closeStore()
	}
	if err := site.lock(); err != nil {
		return err
	}
	if err := site.open(cmd); err != nil {
		return err
	}
	var outcome setup.Outcome
	var err error
	if outcome.Pins, err = site.setup().Join(cmd.Context()); errors.Is(err, ports.ErrNotFound) && mayFound {
		outcome, err = b.found(cmd, site)
	}
	if err == nil && mayFound {
		err = cli.Print(cmd, outcome, pinFields(outcome.Pins), rootKeyNote(outcome))
	}
	if err != nil {
		return err
	}
	overlay, err := site.dir.Overlay()
	if err != nil {
		return err
	}
	return cli.Overlay(cmd, site.dir.OverlayPath(), overlay)
}

func (b *boot) found(cmd *cobra.Command, site *site) (outcome setup.Outcome, err error) {
	choice, err := b.plan.choice()
	if err != nil {
		return outcome, err
	}
	if b.generate || len(choice.Hosts) > 0 && len(choice.Certs) > 0 {
		outcome, err = site.setup().Found(cmd.Context(), choice)
	} else {
		outcome, err = setupweb.Page{
			Given: choice, Found: site.setup().Found,
			HasUsers:         b.hasUsers,
			HasClusterSecret: cli.Given(cmd, "cluster-secret") || cli.Given(cmd, "cluster-secret-file"),
			Steps:            func(outcome setup.Outcome) []setupweb.Step { return nextSteps(site, outcome, b.hubURL) },
		}.Serve(cmd.Context(), b.addr, func(url string) error {
			return cli.Print(cmd, map[string]string{"setup_url": url},
				cli.Line("To set this Hub up, open\n\n  %s\n\nFrom another machine, first run: ssh -L %[2]d:%[3]s THIS_HOST\n", url, b.addr.Port(), b.addr))
		})
	}
	// Another Hub on this database may have come first, which is as good.
	if _, exists := errors.AsType[setup.Exists](err); err == nil || exists {
		outcome.Pins, err = site.setup().Join(cmd.Context())
	}
	return outcome, err
}

func nextSteps(site *site, outcome setup.Outcome, hubURL func(string) string) (steps []setupweb.Step) {
	here := dataDirWords(site.dir)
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
				shellWord(hubURL(outcome.Hosts[0])), outcome.CA, outcome.Signer),
		})
	}
	return append(steps, setupweb.Step{
		ID: "backup", Title: "Take a backup", Line: "scout-hub backup scout-hub.backup" + here,
		Help: "It holds the CA's key, so keep it as safe as this machine.",
	})
}
