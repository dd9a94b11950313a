package auth

import (
	"cmp"
	"context"
	"slices"
	"time"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// usersDocument is the stored list of users.
type usersDocument struct {
	Users account.Users `json:"users"`
}

func newUsersDocument() usersDocument { return usersDocument{Users: account.Users{}} }

func openUsers(ctx context.Context, store ports.Documents) (*state.Document[usersDocument], error) {
	return state.Open(ctx, store, "users", newUsersDocument)
}

// NewUser is a user as someone gave it, not yet checked. An empty role is the viewer's.
type NewUser struct {
	Name     string `json:"name"`
	Role     string `json:"role,omitempty"`
	Password string `json:"password"`
	// Hash stands in for Password in a config file.
	Hash string `json:"-"`
}

func (u NewUser) record(now time.Time) (record account.Record, err error) {
	record.PasswordSetAt = stamp(now)
	if record.Name, err = account.ParseName(u.Name); err != nil {
		return record, err
	}
	if record.Role, err = account.ParseRole(cmp.Or(u.Role, string(account.Viewer))); err != nil {
		return record, err
	}
	if u.Hash != "" {
		record.Hash, err = account.ParseHash(u.Hash)
	} else {
		record.Hash, err = account.HashPassword(u.Password)
	}
	return record, err
}

func stamp(now time.Time) time.Time { return now.UTC().Truncate(time.Second) }

func (r *usersDocument) add(by audit.Origin, record account.Record, now time.Time) (audit.Event, error) {
	if _, taken := r.Users[record.Name]; taken {
		return audit.Event{}, fault.Usage.Errorf("there is already a user %q", record.Name).Code(fault.Conflict).
			Hint("`scout-hub user passwd` changes a password; for another role, remove the user and add it again")
	}
	r.Users[record.Name] = record
	return by.Did("user.add", now, "%s, as %s", record.Name, record.Role), nil
}

// UsersWritten reports whether the store owns the users, so that SeedUsers would change nothing.
func UsersWritten(ctx context.Context, store ports.Documents) (bool, error) {
	document, err := openUsers(ctx, store)
	return document.Version() > 0, err
}

// SeedUsers stores the first users, and reports whether it did. Once users have been
// written, by this or by a command, the store owns them and it changes nothing.
func SeedUsers(ctx context.Context, store ports.Documents, by audit.Origin, users []NewUser, now time.Time) (seeded bool, err error) {
	document, err := openUsers(ctx, store)
	if err != nil || len(users) == 0 {
		return false, err
	}
	first := newUsersDocument()
	events := make([]audit.Event, len(users))
	for i, user := range users {
		record, err := user.record(now)
		if err != nil {
			return false, fault.Usage.Errorf("user %d: %w", i+1, err)
		}
		if events[i], err = first.add(by, record, now); err != nil {
			return false, fault.Usage.Errorf("user %d: %w", i+1, err).Hint("give each user once")
		}
	}
	return document.Seed(ctx, first, events...)
}

// Users lists the stored users by name.
func (s *Service) Users(ctx context.Context) ([]account.User, error) {
	if err := s.Refresh(ctx); err != nil {
		return nil, err
	}
	users := []account.User{}
	for _, record := range s.users.Get().Users {
		users = append(users, record.User)
	}
	slices.SortFunc(users, func(a, b account.User) int { return cmp.Compare(a.Name, b.Name) })
	return users, nil
}

// AddUser stores a user whose name is free.
func (s *Service) AddUser(ctx context.Context, by audit.Origin, user NewUser) (account.User, error) {
	record, err := queued(ctx, s.hashing, func() (account.Record, error) { return user.record(s.config.Now()) })
	if err != nil {
		return account.User{}, err
	}
	return record.User, s.users.Update(ctx, func(r *usersDocument) ([]audit.Event, error) {
		event, err := r.add(by, record, s.config.Now())
		return []audit.Event{event}, err
	})
}

// SetPassword gives a user a new password, which ends the logins made with the old one.
func (s *Service) SetPassword(ctx context.Context, by audit.Origin, name, password string) (account.User, error) {
	hash, err := queued(ctx, s.hashing, func() (account.Hash, error) { return account.HashPassword(password) })
	if err != nil {
		return account.User{}, err
	}
	return s.edit(ctx, by, "user.passwd", name, func(users account.Users, record *account.Record) {
		record.Hash, record.PasswordSetAt = hash, stamp(s.config.Now())
		users[record.Name] = *record
	})
}

// RemoveUser deletes a user, which ends its logins.
func (s *Service) RemoveUser(ctx context.Context, by audit.Origin, name string) (account.User, error) {
	return s.edit(ctx, by, "user.remove", name, func(users account.Users, record *account.Record) { delete(users, record.Name) })
}

func (s *Service) edit(ctx context.Context, by audit.Origin, action audit.Action, typed string, change func(account.Users, *account.Record)) (user account.User, err error) {
	name, err := account.ParseName(typed)
	if err != nil {
		return user, err
	}
	err = s.users.Update(ctx, func(r *usersDocument) ([]audit.Event, error) {
		record, stored := r.Users[name]
		if !stored {
			return nil, fault.Usage.Errorf("there is no stored user %q", name).Code(fault.NotFound).Hint("see `scout-hub user list`")
		}
		change(r.Users, &record)
		user = record.User
		return []audit.Event{by.Did(action, s.config.Now(), "%s", name)}, nil
	})
	return user, err
}
