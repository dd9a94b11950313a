package main

import (
	"fmt"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/account"
)

const newPasswordHelp = `The new password is asked for on a terminal, or read from --new-password-file.
When no --user is logging in, --password-file gives it too.`

// newPassword holds the flags of a command that sets a password.
type newPassword struct {
	*admin
	source cli.Secret
}

func newPasswordFlags(cmd *cobra.Command) newPassword {
	p := newPassword{adminFlags(cmd), cli.SecretFlags(cmd.Flags(), "new-password", "the new password")}
	cli.PerInvocation(cmd.Flags(), "new-password", "new-password-file")
	return p
}

func (p newPassword) read(cmd *cobra.Command, name account.Name) (string, error) {
	if !p.source.Given() && p.user == "" {
		p.source = p.password
	}
	password, err := p.source.ReadOrAskTwice(cmd, "New password for "+string(name))
	if err != nil {
		return "", err
	}
	// JSON would quietly replace bytes that are not UTF-8.
	if err := account.CheckPassword(password); err != nil {
		return "", err
	}
	if utf8.RuneCountInString(password) < account.MinAdvisedPassword {
		fmt.Fprint(cmd.ErrOrStderr(), cli.Line("warning: a password of under %d characters may be guessed; `scout-hub user passwd` changes it", account.MinAdvisedPassword))
	}
	return password, nil
}

func userPasswd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "passwd [NAME]",
		Short: "Change your own password, or give a user a new one",
		Long: "Change a password, and end the sessions and connections that were made with the old one. " +
			"Anyone can change their own, given the old one. An admin can set anyone's.\n\n" + newPasswordHelp,
		Example: `  scout-hub user passwd
  scout-hub user passwd alice`,
		Args: cobra.MaximumNArgs(1),
	}
	p, old := newPasswordFlags(cmd), cli.SecretFlags(cmd.Flags(), "old-password", "your present password, if you are logged in by a session")
	cli.PerInvocation(cmd.Flags(), "old-password", "old-password-file")
	return p.runs(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) (err error) {
		me, err := client.Call(cmd.Context(), hub, wire.WhoAmI, wire.None{})
		name := me.Name
		if err == nil && len(args) == 1 {
			name, err = account.ParseName(args[0])
		} else if err == nil && (name == account.Node || name.IsSSO()) {
			_, err = client.Call(cmd.Context(), hub, wire.SetOwnPassword, auth.OwnPassword{}) // for its refusal, before anything is typed
		}
		if err != nil {
			return err
		}
		own := name == me.Name && (len(args) == 0 || me.Role != account.Admin || old.Given())
		change := auth.OwnPassword{Old: p.typedPassword}
		if own && (change.Old == "" || old.Given()) {
			if change.Old, err = old.ReadOrAsk(cmd, "Old password"); err != nil {
				return err
			}
		}
		if change.New, err = p.read(cmd, name); err != nil {
			return err
		}
		describe := func(user account.User) fmt.Stringer {
			if name == me.Name && p.bySession {
				return cli.Line("%s has a new password, which ends its sessions. Run `scout-hub login%s`.", user.Name, p.profileArgs())
			}
			return cli.Line("%s has a new password, and the old one no longer works.", user.Name)
		}
		if own {
			return callAndPrint(cmd, hub, wire.SetOwnPassword, change, describe)
		}
		return callAndPrint(cmd, hub, wire.SetPassword, wire.NewPassword{Name: string(name), Password: change.New}, describe)
	})
}
