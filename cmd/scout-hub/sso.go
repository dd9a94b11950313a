package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
)

func ssoCommand() *cobra.Command {
	return group("sso", "Let operators log in through an OpenID Connect provider", ssoSet(),
		callCommand(&cobra.Command{Use: "show", Short: "Show the settings of single sign-on", Example: "  scout-hub sso show"},
			wire.ShowSSO, noInput, describeSSO),
		callCommand(&cobra.Command{Use: "remove", Short: "Turn single sign-on off, and end its sessions", Example: "  scout-hub sso remove"},
			wire.RemoveSSO, noInput, func(wire.None) fmt.Stringer { return cli.Line("Single sign-on is off, and its sessions have ended.") }))
}

func ssoSet() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set --issuer URL --client-id ID --role ROLE=GROUP...",
		Short: "Turn single sign-on on, or replace its settings",
		Long: `Turn single sign-on on, or replace all of its settings. Every session that it has started ends.

At the provider, register a public client with the redirect http://127.0.0.1/callback, and have its
ID tokens list a person's groups. Someone in several groups is an admin if any says so, and otherwise
has the first --role that matches. With no match the login is refused.

` + limitsHelp,
		Example: `  scout-hub sso set --issuer https://id.example.org --client-id scout --role admin=pki --role viewer=staff
  scout-hub sso set --issuer https://id.example.org --client-id scout --role enroller=web-team --segment web --max-ttl 1d`,
	}
	sso, flags := access.SSO{}, cmd.Flags()
	flags.Var(once(&sso.Issuer), "issuer", "the provider's `URL`, exactly as its tokens have it")
	flags.Var(once(&sso.ClientID), "client-id", "the `id` of the client at the provider")
	flags.Var(cli.List(&sso.Roles, parseGroupRole), "role", "give a group a role, as `role=group` (repeatable)")
	flags.Var(once(&sso.GroupsClaim), "groups-claim", "the `claim` that lists the groups, or a JSON pointer to it (default: groups)")
	flags.Var(cli.List(&sso.Scopes, nonEmpty[string]), "scope", "`scope` to ask for beside openid (repeatable; default: profile, email and, if offered, groups)")
	limitFlags(flags, &sso.Limits)
	onlyOnCommandLine(cmd)
	return callCommand(cmd, wire.SetSSO, func([]string) access.SSO { return sso }, func(stored access.SSO) fmt.Stringer {
		return cli.Parts{describeSSO(stored), cli.Line("Operators log in with `scout-hub login URL --ca-fingerprint PIN --sso`.")}
	})
}

func parseGroupRole(text string) (g access.GroupRole, err error) {
	role, group, _ := strings.Cut(text, "=")
	if g.Group = strings.TrimSpace(group); g.Group == "" {
		return g, fault.Usage.Errorf("%.80q names no group", text).Hint("write ROLE=GROUP, such as admin=pki-team")
	}
	g.Role, err = account.ParseRole(role)
	return g, err
}

func describeSSO(sso access.SSO) fmt.Stringer {
	if sso.Issuer == "" {
		return cli.Line("Single sign-on is off. `scout-hub sso set` turns it on.")
	}
	fields := cli.Fields{
		{"issuer", string(sso.Issuer)}, {"client id", sso.ClientID}, {"scopes", cmp.Or(commaList(sso.Scopes), "the default")}, {"groups claim", string(sso.GroupsClaim)},
	}
	for _, g := range sso.Roles {
		fields.Add(string(g.Role), g.Group)
	}
	if sso.Gives(account.Enroller) {
		fields.Add("enrollers' limits", sso.Limits.String())
	}
	return fields
}
