package main

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/oidc"
	"cyphers.example/scout/adapters/profile"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// login holds the flags of `login`.
type login struct {
	*admin
	sso, noBrowser bool
	port           uint16
}

func loginCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "login [URL]",
		Short: "Log in to a Hub, so that later commands need no flags",
		Long: `Log in to a Hub's admin API, and keep its address, its pins and a session in a profile under
your config directory. The password is not kept. The next time, "scout-hub login" alone does the same again.`,
		Example: `  scout-hub login hub.example.org --ca-fingerprint sha256:… --user alice
  scout-hub login hub.example.org --ca-fingerprint sha256:… --sso --profile staging`,
		Args: cobra.MaximumNArgs(1),
	}
	l, flags := login{admin: remoteAdminFlags(cmd)}, cmd.Flags()
	flags.BoolVar(&l.sso, "sso", false, "log in at the deployment's identity provider, in a browser")
	flags.BoolVar(&l.noBrowser, "no-browser", false, "with --sso, show a code to enter in a browser on any machine")
	flags.Uint16Var(&l.port, "sso-port", 0, "loopback `port` to which the provider sends the browser back; 0 is any")
	cli.PerInvocation(flags, "sso")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 1 {
			l.url = args[0]
		}
		return l.run(cmd)
	}
	return cmd
}

func (l *login) run(cmd *cobra.Command) error {
	saved, err := l.startingProfile(cmd)
	if err != nil {
		return err
	}
	if l.sso && cli.OnCommandLine(cmd, "user") {
		return fault.Usage.Errorf("with --sso, the identity provider asks who you are").Hint("leave out --user")
	}
	if l.sso = l.sso || cli.OnCommandLine(cmd, "no-browser") || l.user == "" && saved.User.IsSSO(); !l.sso {
		if l.user = cmp.Or(l.user, string(saved.User)); l.user == "" {
			return fault.Usage.Errorf("nobody is named to log in as").Hint("give --user NAME, or --sso")
		}
	}
	saved, info, err := followPins(cmd.Context(), saved.URL, saved)
	if err != nil {
		return err
	}
	if saved.CAs != "" {
		saved.Pins = info.Pins
	}
	config, err := trustOf(saved.URL, saved)
	if err != nil {
		return err
	}
	var started auth.StartedSession
	if l.sso {
		started, err = l.bySSO(cmd, config, saved.SSO, info.SSO)
		saved.SSO = info.SSO
	} else if config, err = l.withPassword(cmd, config); err == nil {
		started, err = callOnce(cmd.Context(), config, wire.StartSession, wire.None{})
	}
	if err != nil {
		return err
	}
	if err := l.saveSession(saved, started); err != nil {
		return err
	}
	return cli.Print(cmd, loginStatus{started.Caller, l.profile, saved.URL}, cli.Line("Logged in to %s as %s, with the role %s, until %s.",
		saved.URL, cmp.Or(started.FullName, string(started.Name)), started.Role, cli.Moment(started.SessionEnds, time.Now())))
}

func (a *admin) saveSession(saved profile.Profile, started auth.StartedSession) error {
	saved.User, saved.Session, saved.ExpiresAt = started.Name, started.Token, started.SessionEnds
	return a.profile.Save(saved)
}

// startingProfile is the saved one with what the flags change. Another pin starts it afresh.
func (l *login) startingProfile(cmd *cobra.Command) (profile.Profile, error) {
	saved, err := l.profile.Load()
	if err != nil && !errors.Is(err, ports.ErrNotFound) && !l.trusts() {
		return saved, err
	}
	if err != nil || !l.agreesWith(cmd, saved) {
		saved = profile.Profile{URL: saved.URL, User: saved.User}
		if saved.CA = l.pin; l.pin.IsZero() == (l.caFile == "") {
			return saved, fault.Usage.Errorf("the Hub is known by either a pin or a CA file").
				Hint("give --ca-fingerprint, which `scout-hub fingerprint` prints on the Hub's host, or --ca-file")
		}
	}
	if l.caFile != "" {
		cas, err := readPEM("--ca-file", l.caFile, pki.ParseCertificates)
		if err != nil {
			return saved, err
		}
		saved.CAs = string(pki.EncodeCertificates(cas...))
	}
	if l.url == "" && saved.URL == "" {
		return saved, fault.Usage.Errorf("no Hub is named").Hint("give its address, as in `scout-hub login hub.example.org`")
	}
	url, err := client.ParseURL(cmp.Or(l.url, saved.URL))
	if err == nil {
		saved.URL = url.String()
	}
	return saved, err
}

func (l *login) bySSO(cmd *cobra.Command, config client.Config, known, provider *access.Provider) (none auth.StartedSession, _ error) {
	if provider == nil {
		return none, auth.ErrNoSSO
	}
	// A token of the device flow names no Hub, so this one must not pick the client of another deployment.
	changed := known != nil && (known.Issuer != provider.Issuer || known.ClientID != provider.ClientID)
	if l.noBrowser && changed && !typedTrust(cmd) {
		return none, fault.Trust.Errorf("the Hub now asks for a token of the client %.80q at %s, and before of %q at %s",
			provider.ClientID, provider.Issuer, known.ClientID, known.Issuer).
			Hint("if an admin confirms that this client is the deployment's own, log in with --ca-fingerprint or --ca-file once more")
	}
	flow, err := oidc.Discover(cmd.Context(), *provider)
	if err != nil {
		return none, err
	}
	var request auth.SSORequest
	if l.noBrowser {
		request.IDToken, err = flow.ByDeviceCode(cmd.Context(), func(url, code string) {
			fmt.Fprint(cmd.ErrOrStderr(), cli.Line("In a browser on any machine, open\n\n  %s\n\nand confirm the code %s, for the client %q", url, code, provider.ClientID))
		})
	} else {
		hub, _ := client.ParseURL(config.URL) // it was parsed before
		request.Nonce = access.NonceParts{Secret: rand.Text(), Host: hub.Hostname(), Pin: config.Pin}
		request.IDToken, err = flow.ByBrowser(cmd.Context(), l.port, request.Nonce.Nonce(), func(url string) {
			fmt.Fprint(cmd.ErrOrStderr(), cli.Line("Log in in your browser. If it does not open, go to\n\n  %s\n", url))
			openBrowser(url)
		})
	}
	if err != nil {
		return none, err
	}
	return callOnce(cmd.Context(), config, wire.StartSSOSession, request)
}

// openBrowser may fail, since the URL is shown too.
func openBrowser(url string) {
	opener := "xdg-open"
	if runtime.GOOS == "darwin" {
		opener = "open"
	}
	_ = exec.Command(cmp.Or(os.Getenv("BROWSER"), opener), url).Start()
}

// loginStatus is what `login` and `whoami` print. It holds no session.
type loginStatus struct {
	auth.Caller
	Profile profile.Name `json:"profile,omitempty"`
	URL     string       `json:"admin_url"`
}

func whoamiCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "whoami", Short: "Show which Hub commands reach, and as whom", Example: "  scout-hub whoami"}
	a := adminFlags(cmd)
	return a.runs(cmd, func(cmd *cobra.Command, _ []string, hub *client.Client) error {
		who, err := client.Call(cmd.Context(), hub, wire.ShowCaller, wire.None{})
		if err != nil {
			return err
		}
		status := loginStatus{Caller: who, URL: hub.URL()}
		fields := cli.Fields{{"Hub", status.URL}, {"user", string(who.Name)}, {"name", who.FullName}, {"role", string(who.Role)}}
		if !who.Limits.IsZero() {
			fields.Add("limits", who.Limits.String())
		}
		if a.bySession {
			status.Profile = a.profile
			fields.Add("session ends", cli.Moment(who.SessionEnds, time.Now()))
		}
		return cli.Print(cmd, status, fields)
	})
}

func logoutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "logout",
		Short:   "End the profile's session",
		Long:    "End the profile's session on every Hub. The profile keeps the address and the pins for the next login.",
		Example: "  scout-hub logout",
	}
	a := new(admin)
	a.addressFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		saved, err := a.profile.Load()
		if errors.Is(err, ports.ErrNotFound) {
			return a.errNoProfile()
		} else if err != nil {
			return err
		}
		if saved.Session != "" {
			config, err := trustOf(cmp.Or(a.url, saved.URL), saved)
			if config.Session = saved.Session; err == nil {
				_, err = callOnce(cmd.Context(), config, wire.EndSession, wire.None{})
			}
			// The profile keeps a session that is still good, since nothing else could end it.
			if err != nil && fault.CodeOf(err) != fault.Unauthenticated {
				return fault.KindOf(err).Errorf("the session has not ended: %w", err).
					Hint("try again, or name another Hub with --admin-url; it ends by itself %s", span.Relative(saved.ExpiresAt, time.Now()))
			}
		}
		if err := a.saveSession(saved, auth.StartedSession{Caller: auth.Caller{Login: account.Login{Name: saved.User}}}); err != nil {
			return err
		}
		return cli.Print(cmd, map[string]profile.Name{"profile": a.profile}, cli.Line("Logged out of %s, in the profile %s.", saved.URL, a.profile))
	}
	return cmd
}
