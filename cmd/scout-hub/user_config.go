package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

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
