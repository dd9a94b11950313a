package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/adapters/profile"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

const (
	// A local command waits for a Hub that was started just before it.
	startupWait = 10 * time.Second
	startupNote = 2 * time.Second
	startupPoll = 50 * time.Millisecond

	remoteFlags = "--admin-url, --ca-fingerprint or --ca-file, and --user"
)

// adminCommand gives cmd the flags that find a Hub, and runs it with a client of the admin API.
func adminCommand(cmd *cobra.Command, run func(cmd *cobra.Command, args []string, hub *client.Client) error) *cobra.Command {
	return adminFlags(cmd).runs(cmd, run)
}

// callCommand is adminCommand for a command that is one call, whose input comes from its arguments.
func callCommand[In, Out any](cmd *cobra.Command, route wire.Call[In, Out], in func(args []string) In, describe func(Out) fmt.Stringer) *cobra.Command {
	return adminCommand(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		return callAndPrint(cmd, hub, route, in(args), describe)
	})
}

func noInput([]string) wire.None { return wire.None{} }

// callAndPrint calls a route, and prints its reply: as it is under --json, and otherwise described.
func callAndPrint[In, Out any](cmd *cobra.Command, hub *client.Client, route wire.Call[In, Out], in In, describe func(Out) fmt.Stringer) error {
	out, err := client.Call(cmd.Context(), hub, route, in)
	if err != nil {
		return err
	}
	return cli.Print(cmd, out, describe(out))
}

// admin holds the flags that say which Hub to manage, and as whom.
type admin struct {
	dataDir           *string
	url, caFile, user string
	pin               pki.Fingerprint
	password          cli.Secret
	profile           profile.Name

	// These are set once it has connected.
	typedPassword        string
	bySession, announced bool
	// impatient does not wait for a local Hub that may be starting.
	impatient bool
}

func adminFlags(cmd *cobra.Command) *admin {
	a := remoteAdminFlags(cmd)
	a.dataDir = dataDirFlag(cmd.Flags())
	return a
}

func remoteAdminFlags(cmd *cobra.Command) *admin {
	flags := cmd.Flags()
	a := &admin{password: cli.SecretFlags(flags, "password", "the password of --user")}
	a.addressFlags(flags)
	flags.Var(cli.Value(&a.pin, pki.ParseFingerprint), "ca-fingerprint", "`pin` of the CA or the certificate at --admin-url")
	flags.StringVar(&a.caFile, "ca-file", "", "PEM `file` of the CAs to trust at --admin-url, instead of a pin")
	flags.StringVar(&a.user, "user", "", "`name` to log in as")
	return a
}

func (a *admin) addressFlags(flags *pflag.FlagSet) {
	a.profile = profile.Default
	flags.StringVar(&a.url, "admin-url", "", "`URL` of a Hub's admin API (default: the Hub on this host, or else the profile's)")
	flags.Var(cli.Value(&a.profile, profile.ParseName), "profile", "`name` of the profile that \"scout-hub login\" keeps")
}

func (a *admin) trusts() bool { return !a.pin.IsZero() || a.caFile != "" }

func (a *admin) runs(cmd *cobra.Command, run func(*cobra.Command, []string, *client.Client) error) *cobra.Command {
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.with(cmd, func(hub *client.Client) error { return run(cmd, args, hub) })
	}
	return cmd
}

func (a *admin) with(cmd *cobra.Command, work func(*client.Client) error) error {
	hub, err := a.connect(cmd)
	if err != nil {
		return err
	}
	defer hub.Close()
	return a.explainEnded(work(hub))
}

// connect may be called again after a failure. It asks for a password only once.
func (a *admin) connect(cmd *cobra.Command) (*client.Client, error) {
	config, err := a.resolve(cmd)
	if err != nil {
		return nil, err
	}
	return client.New(config)
}

func (a *admin) resolve(cmd *cobra.Command) (config client.Config, _ error) {
	saved, err := a.chooseProfile(cmd)
	if saved != nil {
		config, err = a.profileTarget(cmd, *saved)
	} else if err == nil {
		config, err = a.target(cmd)
	}
	if err != nil || a.user == "" || config.Session != "" {
		return config, err
	}
	return a.withPassword(cmd, config)
}

func (a *admin) withPassword(cmd *cobra.Command, config client.Config) (_ client.Config, err error) {
	if a.typedPassword == "" {
		a.typedPassword, err = a.password.ReadOrAsk(cmd, "Password for "+a.user)
	}
	config.User, config.Password = a.user, a.typedPassword
	return config, err
}

// target picks the local or a remote Hub. The local password is never sent to a typed address.
func (a *admin) target(cmd *cobra.Command) (client.Config, error) {
	trusts := a.trusts()
	config := client.Config{URL: a.url, Pin: a.pin}
	switch {
	case a.url == "" && trusts:
		return config, fault.Usage.Errorf("--ca-fingerprint and --ca-file go with --admin-url, which is not given").
			Hint("give --admin-url, or leave them out to manage the Hub on this host")
	case a.url == "":
		return a.awaitLocal(cmd)
	case !trusts || a.user == "":
		return config, fault.Usage.Errorf("a remote Hub needs %s", remoteFlags).
			Hint("`scout-hub login` keeps them; on the Hub's host, `scout-hub fingerprint` prints the pin and `scout-hub user add` makes a user")
	}
	_, err := client.ParseURL(a.url) // before a password is asked for
	if err != nil || a.caFile == "" {
		return config, err
	}
	config.CAs, err = readPEM("--ca-file", a.caFile, pki.ParseCertificates)
	return config, err
}

func (a *admin) awaitLocal(cmd *cobra.Command) (client.Config, error) {
	note := time.After(startupNote)
	for deadline := time.Now().Add(startupWait); ; {
		config, starting, err := a.tryLocal(cmd.Context())
		if starting && a.impatient { // a stale pin passes too
			return config, fault.Unreachable.Errorf("%w", err)
		}
		if !starting || time.Now().After(deadline) {
			return config, err
		}
		select {
		case <-cmd.Context().Done():
			return config, err
		case <-note:
			fmt.Fprint(cmd.ErrOrStderr(), cli.Line("waiting for a Hub to serve %s", *a.dataDir))
		case <-time.After(startupPoll):
		}
	}
}

// tryLocal also reports whether the failure may be that of a Hub that is starting.
func (a *admin) tryLocal(ctx context.Context) (config client.Config, starting bool, err error) {
	const elsewhere = "for a Hub elsewhere, run `scout-hub login`, or give " + remoteFlags
	dir, err := hubdir.Open(*a.dataDir)
	if err != nil {
		return config, false, err
	}
	access, err := dir.ReadAccess()
	switch {
	case errors.Is(err, ports.ErrNotFound):
		return config, true, fault.Unreachable.Errorf("no Hub is serving %s", *a.dataDir).
			Hint("start one with `scout-hub serve`, or name its --data-dir (which may need sudo); " + elsewhere)
	case errors.Is(err, os.ErrPermission):
		return config, false, fault.LocalState.Errorf("%w", err).
			Hint("run this with sudo or as the user of `scout-hub serve`, or name another --data-dir; " + elsewhere)
	case err != nil:
		return config, false, err
	}
	config = client.Config{URL: access.URL, Pin: access.Pin, User: string(account.Node), Password: access.Password, Direct: true}
	hub, err := client.New(config)
	if err != nil {
		return config, false, err
	}
	defer hub.Close()
	// Each start has a new pin, so until the Hub has rewritten admin.json, the handshake fails on the old one.
	_, err = client.Call(ctx, hub, wire.WhoAmI, wire.None{})
	if kind := fault.KindOf(err); kind == fault.Unreachable || kind == fault.Trust {
		return config, true, kind.Errorf("the Hub of %s does not answer: %w", *a.dataDir, err).
			Hint("start it with `scout-hub serve`; " + elsewhere)
	}
	return config, false, err
}
