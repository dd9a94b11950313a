package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

const newPasswordHelp = `The new password is asked for on a terminal, or read from --new-password-file.
When no --user is logging in, --password-file gives it too.`

func userCommand() *cobra.Command {
	return group("user", "Manage the operators who can log in", userAdd(), userPasswd(), userRemove(), userList())
}

func userAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Add a user",
		Long: `Add a user. An admin can do everything, an enroller can only manage enrollment
tokens, and a viewer can only read.

` + newPasswordHelp,
		Example: `  scout-hub user add alice --role admin
  scout-hub user add ci --role enroller --password-file ci.password`,
		Args: cobra.ExactArgs(1),
	}
	role := account.Viewer
	cmd.Flags().Var(cli.Value(&role, account.ParseRole), "role", "the user's `role`: admin, enroller or viewer")
	cli.PerInvocation(cmd.Flags(), "role")
	return withNewPassword(cmd, func(cmd *cobra.Command, hub *client.Client, name, password string) error {
		return callAndPrint(cmd, hub, wire.AddUser, auth.NewUser{Name: name, Role: string(role), Password: password}, func(user account.User) fmt.Stringer {
			return cli.Line("Added %s, with the role %s.", user.Name, user.Role)
		})
	})
}

func userPasswd() *cobra.Command {
	return withNewPassword(&cobra.Command{
		Use:     "passwd NAME",
		Short:   "Give a user a new password",
		Long:    "Give a user a new password, and end the connections made with the old one.\n\n" + newPasswordHelp,
		Example: "  scout-hub user passwd alice",
		Args:    cobra.ExactArgs(1),
	}, func(cmd *cobra.Command, hub *client.Client, name, password string) error {
		return callAndPrint(cmd, hub, wire.SetPassword, wire.NewPassword{Name: name, Password: password}, func(user account.User) fmt.Stringer {
			return cli.Line("%s has a new password, and the old one no longer works.", user.Name)
		})
	})
}

// withNewPassword is adminCommand for a command that takes a user's name and a new password.
func withNewPassword(cmd *cobra.Command, run func(cmd *cobra.Command, hub *client.Client, name, password string) error) *cobra.Command {
	login := adminFlags(cmd)
	source := cli.SecretFlags(cmd.Flags(), "new-password", "the new password")
	cli.PerInvocation(cmd.Flags(), "new-password", "new-password-file")
	return login.runs(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		name, err := account.ParseName(args[0])
		if err != nil {
			return err
		}
		if !source.Given() && login.user == "" {
			source = login.password
		}
		password, err := source.ReadOrAskTwice(cmd, "New password for "+string(name))
		if err != nil {
			return err
		}
		// JSON would quietly replace bytes that are not UTF-8.
		if err := account.CheckPassword(password); err != nil {
			return err
		}
		return run(cmd, hub, string(name), password)
	})
}

func userRemove() *cobra.Command {
	return callCommand(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove a user, and end its connections",
		Example: "  scout-hub user remove alice",
		Args:    cobra.ExactArgs(1),
	}, wire.RemoveUser, func(args []string) wire.UserName { return wire.UserName{Name: args[0]} }, func(user account.User) fmt.Stringer {
		return cli.Line("Removed %s. Tokens that this user made still work: see `scout-hub token list`.", user.Name)
	})
}

func userList() *cobra.Command {
	return callCommand(&cobra.Command{
		Use:     "list",
		Short:   "List the stored users",
		Example: "  scout-hub user list --json",
	}, wire.ListUsers, noInput, userTable)
}

func userTable(users []account.User) fmt.Stringer {
	if len(users) == 0 {
		return cli.Line("No users yet. `scout-hub user add NAME` makes one.")
	}
	table := cli.Table{{"NAME", "ROLE", "PASSWORD SET"}}
	for _, user := range users {
		table.Row(string(user.Name), string(user.Role), cli.Relative(user.PasswordSetAt, time.Now()))
	}
	return table
}

// configUsers are the config file's [[users]].
type configUsers []struct {
	Name         string `toml:"name"`
	Role         string `toml:"role"`
	PasswordFile string `toml:"password_file"`
	PasswordHash string `toml:"password_hash"`
}

// seed stores the users if none were ever written. After that it reads no password file,
// so the files can be deleted.
func (c configUsers) seed(ctx context.Context, store ports.Documents) error {
	if written, err := auth.UsersWritten(ctx, store); written || err != nil {
		return err
	}
	users := make([]auth.NewUser, len(c))
	for i, given := range c {
		users[i] = auth.NewUser{Name: given.Name, Role: given.Role, Hash: given.PasswordHash}
		if (given.PasswordFile == "") == (given.PasswordHash == "") {
			return fault.Usage.Errorf("user %d in the config file needs either password_file or password_hash", i+1).Hint("give exactly one")
		}
		if given.PasswordFile == "" {
			continue
		}
		content, err := os.ReadFile(given.PasswordFile)
		if err != nil {
			// The path is left out: it may be the password itself.
			return fault.Usage.Errorf("cannot read the password_file of user %d in the config file: %w", i+1, errors.Unwrap(err)).
				Hint("check the path and who may read it")
		}
		users[i].Password = strings.TrimSpace(string(text.Decode(content)))
	}
	_, err := auth.SeedUsers(ctx, store, audit.Origin{Actor: audit.Hub}, users, time.Now())
	if fault.KindOf(err) == fault.Usage {
		return fault.Usage.Errorf("in the config file, %w", err)
	}
	return err
}
