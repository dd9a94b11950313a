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
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

func userCommand() *cobra.Command {
	return group("user", "Manage the operators who can log in", userAdd(), userSet(), userPasswd(), userRemove(), userList())
}

func userAdd() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add NAME",
		Short: "Add a user",
		Long: `Add a user. An admin can do everything, an enroller can only manage enrollment
tokens, and a viewer can only read.

` + limitsHelp + "\n\n" + newPasswordHelp,
		Example: `  scout-hub user add alice --role admin
  scout-hub user add ci --role enroller --segment web --max-ttl 1h --password-file ci.password`,
		Args: cobra.ExactArgs(1),
	}
	role := account.Viewer
	cmd.Flags().Var(cli.Value(&role, account.ParseRole), "role", "the user's `role`: admin, enroller or viewer")
	var limits access.Limits
	limitFlags(cmd.Flags(), &limits)
	onlyOnCommandLine(cmd)
	p := newPasswordFlags(cmd)
	return p.runs(cmd, func(cmd *cobra.Command, args []string, hub *client.Client) error {
		name, err := account.ParseName(args[0])
		if err != nil {
			return err
		}
		user := auth.NewUser{Name: string(name), Role: string(role)}
		if user.Password, err = p.read(cmd, name); err != nil {
			return err
		}
		if !limits.IsZero() {
			user.Limits = &limits
		}
		return callAndPrint(cmd, hub, wire.AddUser, user, func(user account.User) fmt.Stringer {
			if user.Role == account.Enroller {
				return cli.Line("Added %s, with the role enroller. Limits: %s.", user.Name, limits)
			}
			return cli.Line("Added %s, with the role %s.", user.Name, user.Role)
		})
	})
}

func userRemove() *cobra.Command {
	return callCommand(&cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove a user, and end its sessions and connections",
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
	}, wire.ListUserDetails, noInput, userTable)
}

func userTable(users []auth.UserDetails) fmt.Stringer {
	if len(users) == 0 {
		return cli.Line("No users yet. `scout-hub user add NAME` makes one.")
	}
	table := cli.Table{{"NAME", "ROLE", "PASSWORD SET", "LIMITS"}}
	for _, user := range users {
		limits := ""
		if user.Role == account.Enroller {
			limits = user.Limits.String()
		}
		table.Row(string(user.Name), string(user.Role), span.Relative(user.PasswordSetAt, time.Now()), limits)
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
