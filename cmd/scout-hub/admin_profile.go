package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/adapters/profile"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// chooseProfile is nil where the flags, or a data directory, say which Hub is meant.
func (a *admin) chooseProfile(cmd *cobra.Command) (*profile.Profile, error) {
	named := cli.Given(cmd, "profile")
	switch {
	case a.url == "" && cli.OnCommandLine(cmd, "data-dir") && cli.OnCommandLine(cmd, "profile"):
		return nil, fault.Usage.Errorf("--data-dir and --profile each name a Hub").Hint("give only one")
	case a.url == "" && cli.Given(cmd, "data-dir") && !cli.OnCommandLine(cmd, "profile"),
		a.url == "" && !named && a.holdsDeployment(),
		a.url != "" && a.trusts() && a.user != "" && a.password.Given() && !cli.OnCommandLine(cmd, "profile"):
		return nil, nil
	}
	saved, err := a.profile.Load()
	switch {
	case errors.Is(err, ports.ErrNotFound) && named:
		return nil, a.errNoProfile()
	case errors.Is(err, ports.ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case a.agreesWith(cmd, saved):
		return &saved, nil
	case cli.OnCommandLine(cmd, "profile"):
		return nil, fault.Usage.Errorf("the profile %s trusts another CA than --ca-fingerprint or --ca-file gives", a.profile).Hint("leave out one or the other")
	}
	return nil, nil
}

func (a *admin) errNoProfile() error {
	return fault.Usage.Errorf("there is no profile %s", a.profile).Hint("make it with `scout-hub login URL --ca-fingerprint PIN --user NAME%s`", a.profileArgs())
}

func (a *admin) profileArgs() string {
	if a.profile == profile.Default {
		return ""
	}
	return " --profile " + string(a.profile)
}

// holdsDeployment is false for a data directory that this user cannot read.
func (a *admin) holdsDeployment() bool {
	dir, err := hubdir.Open(*a.dataDir)
	if err != nil {
		return false
	}
	setUp, _ := dir.IsSetUp()
	return setUp
}

func typedTrust(cmd *cobra.Command) bool {
	return cli.OnCommandLine(cmd, "ca-fingerprint") || cli.OnCommandLine(cmd, "ca-file")
}

// agreesWith reports whether a given pin or CA file, if any, is the profile's. A config may name a CA that the profile
// has left behind. A typed pin means just that CA, since a stolen signer can lead a profile away from it.
func (a *admin) agreesWith(cmd *cobra.Command, saved profile.Profile) bool {
	if a.caFile != "" {
		cas, _ := readPEM("--ca-file", a.caFile, pki.ParseCertificates)
		return len(cas) > 0 && string(pki.EncodeCertificates(cas...)) == saved.CAs
	}
	if typedTrust(cmd) {
		return saved.CAs == "" && a.pin == saved.CA
	}
	return a.pin.IsZero() || saved.CAs == "" && policy.Pins{CA: a.pin}.LeadTo(saved.Pins, saved.Successions)
}

// profileTarget sends the session only to a server that the profile itself trusts, at whatever address.
func (a *admin) profileTarget(cmd *cobra.Command, saved profile.Profile) (client.Config, error) {
	url := cmp.Or(a.url, saved.URL)
	current := saved.Session != "" && time.Now().Before(saved.ExpiresAt)
	a.bySession = a.user == "" || account.Name(a.user) == saved.User && current && !a.password.Given()
	if !a.announced {
		a.announced = true
		fmt.Fprint(cmd.ErrOrStderr(), cli.Line("profile %s: %s at %s", a.profile, cmp.Or(account.Name(a.user), saved.User), url))
	}
	if a.bySession {
		a.user = "" // a command that connects again must not stop to ask for a password
	}
	followed, _, err := followPins(cmd.Context(), url, saved)
	if fault.KindOf(err) == fault.Trust && fault.CodeOf(err) != fault.NotCurrent {
		err = fault.Trust.Errorf("%w", err).Hint("if the CA was retired since this profile was last used, run `scout-hub login --ca-fingerprint PIN%s` "+
			"with the pin that `scout-hub fingerprint` prints on the Hub. Nothing was sent.", a.profileArgs())
	}
	if err == nil && followed.Pins != saved.Pins {
		fmt.Fprint(cmd.ErrOrStderr(), cli.Line("profile %s: followed the signed change to the CA %s and the signer %s", a.profile, followed.CA, followed.Signer))
		err = a.profile.Save(followed)
	}
	if err == nil && a.bySession && saved.Session == "" {
		err = a.explainEnded(account.ErrSessionEnded)
	}
	if err != nil {
		return client.Config{}, err
	}
	config, err := trustOf(url, followed)
	if a.bySession {
		config.Session = saved.Session
	}
	return config, err
}

// explainEnded names the profile in the hint of a session's refusal.
func (a *admin) explainEnded(err error) error {
	if a.bySession && fault.CodeOf(err) == fault.Unauthenticated {
		return fault.Denied.Errorf("%w", err).Hint("run `scout-hub login%s`", a.profileArgs())
	}
	return err
}

func trustOf(url string, saved profile.Profile) (config client.Config, err error) {
	if saved.CAs == "" {
		return client.Config{URL: url, Pin: saved.CA}, nil
	}
	config.URL = url
	config.CAs, err = pki.ParseCertificates([]byte(saved.CAs))
	return config, err
}

// followPins takes a new CA or signer as a Scout does: from a Hub that has the pinned CA, and signed by the pinned signer.
func followPins(ctx context.Context, url string, saved profile.Profile) (profile.Profile, wire.LoginInfo, error) {
	info, err := loginInfo(ctx, url, saved)
	if err != nil {
		return saved, info, err
	}
	next := saved
	if next.Signer.IsZero() { // a first login learns it
		next.Signer = info.Signer
	}
	progress, err := next.Follow(next.Successions, info.Successions)
	if err != nil {
		return saved, info, err
	}
	moved := next
	moved.Pins, moved.Successions = progress.Pins, slices.Clone(progress.Successions)
	if moved.CA != next.CA {
		// A Hub with --admin-cert may go on serving under the old CA.
		if _, err := loginInfo(ctx, url, moved); err != nil {
			moved.CA = next.CA
		}
	}
	return moved, info, nil
}

func loginInfo(ctx context.Context, url string, saved profile.Profile) (info wire.LoginInfo, _ error) {
	config, err := trustOf(url, saved)
	if err != nil {
		return info, err
	}
	info, err = callOnce(ctx, config, wire.ShowLoginInfo, wire.None{})
	if fault.CodeOf(err) == fault.Unauthenticated {
		err = fault.Usage.Errorf("the Hub at %s is of a release that has no sessions", url).Hint("upgrade it, or give each command %s", remoteFlags)
	}
	return info, err
}

func callOnce[In, Out any](ctx context.Context, config client.Config, route wire.Call[In, Out], in In) (out Out, _ error) {
	hub, err := client.New(config)
	if err != nil {
		return out, err
	}
	defer hub.Close()
	return client.Call(ctx, hub, route, in)
}

// asksRemoteHub is for a command that can also work on a directory by itself. It stays local where the directory is given
// or holds a deployment, unless the command line names another Hub.
func (a *admin) asksRemoteHub(cmd *cobra.Command) (bool, error) {
	typed := cli.OnCommandLine(cmd, "admin-url") || cli.OnCommandLine(cmd, "profile")
	switch {
	case cli.OnCommandLine(cmd, "data-dir") || cli.OnCommandLine(cmd, "database"):
		return false, nil
	case !typed && (cli.Given(cmd, "data-dir") || a.holdsDeployment()):
		return false, nil
	case a.url != "":
		return true, nil
	}
	saved, err := a.chooseProfile(cmd)
	return saved != nil, err
}

// withHubOrStorage runs one or the other, as asksRemoteHub decides.
func (a *admin) withHubOrStorage(cmd *cobra.Command, location storageFlags, remote func(*client.Client) error, local func(*storage) error) error {
	switch asks, err := a.asksRemoteHub(cmd); {
	case err != nil:
		return err
	case asks:
		return a.with(cmd, remote)
	}
	return location.run(local)
}
