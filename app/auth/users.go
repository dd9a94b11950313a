package auth

import (
	"cmp"
	"context"
	"slices"
	"time"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/access"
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
	// Limits are for an enroller. SeedUsers takes none.
	Limits *access.Limits `json:"limits,omitempty"`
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
			Hint("`scout-hub user passwd` changes a password, and `scout-hub user set` a role")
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

// UserDetails is a stored user with its limits.
type UserDetails struct {
	account.User
	Limits access.Limits `json:"limits,omitzero"`
}

// UserDetails is Users with each one's limits.
func (s *Service) UserDetails(ctx context.Context) ([]UserDetails, error) {
	users, err := s.Users(ctx)
	details := make([]UserDetails, len(users))
	for i, user := range users {
		details[i] = UserDetails{user, s.access.Get().limitsOf(user.Name, user.Role)}
	}
	return details, err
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
