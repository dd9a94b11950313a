package auth

import (
	"cmp"
	"context"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
)

// AddUser stores a user whose name is free.
func (s *Service) AddUser(ctx context.Context, by audit.Origin, user NewUser) (account.User, error) {
	record, err := queued(ctx, s.hashing, func() (account.Record, error) { return user.record(s.config.Now()) })
	if err != nil {
		return account.User{}, err
	}
	limits := *cmp.Or(user.Limits, new(access.Limits))
	if err := s.checkLimits(ctx, record.Role, limits); err != nil {
		return account.User{}, err
	}
	return record.User, s.update(ctx, func(r *usersDocument, a *accessDocument) ([]audit.Event, error) {
		event, err := r.add(by, record, s.config.Now())
		if a.setLimits(record.Name, limits); !limits.IsZero() {
			event.Detail += ", limits: " + limits.String()
		}
		return []audit.Event{event}, err
	})
}

func (s *Service) checkLimits(ctx context.Context, role account.Role, limits access.Limits) error {
	switch err := limits.Check(); {
	case limits.IsZero() || err != nil:
		return err
	case role != account.Enroller:
		return fault.Usage.Errorf("limits apply to enrollers, and the role is %s", role).Code(fault.Malformed).Hint("add --role enroller, or leave the limits out")
	}
	return s.requireFeature(ctx)
}

func (d *accessDocument) setLimits(name account.Name, limits access.Limits) {
	if d.Limits[name] = limits; limits.IsZero() {
		delete(d.Limits, name)
	}
}

// update changes users and their limits as one, so that no crash leaves an enroller without its limits.
func (s *Service) update(ctx context.Context, edit func(*usersDocument, *accessDocument) ([]audit.Event, error)) error {
	if s.store == nil {
		return s.users.Update(ctx, func(r *usersDocument) ([]audit.Event, error) { return edit(r, new(newAccessDocument())) })
	}
	return state.UpdateBoth(ctx, s.store, s.users, s.access, edit)
}

// UserChange changes a stored user. What it leaves empty stays as it is.
type UserChange struct {
	Name   string        `json:"name"`
	Role   string        `json:"role,omitempty"`
	Limits access.Limits `json:"limits,omitzero"`
	// NoLimits drops the earlier limits first.
	NoLimits bool `json:"no_limits,omitempty"`
}

// SetUser changes a user's role or limits. A new role ends its logins, and keeps the limits for its return.
func (s *Service) SetUser(ctx context.Context, by audit.Origin, change UserChange) (UserDetails, error) {
	return s.edit(ctx, change.Name, func(user *account.Record, limits *access.Limits) (event audit.Event, err error) {
		if user.Role, err = account.ParseRole(cmp.Or(change.Role, string(user.Role))); err != nil {
			return event, err
		}
		if change.NoLimits {
			*limits = access.Limits{}
		}
		*limits = limits.With(change.Limits)
		event = by.Did("user.set", s.config.Now(), "%s, as %s, limits: %s", user.Name, user.Role, *limits)
		return event, cmp.Or(limits.Check(), s.checkLimits(ctx, user.Role, change.Limits))
	})
}

// SetPassword gives a user a new password, which ends the logins made with the old one.
func (s *Service) SetPassword(ctx context.Context, by audit.Origin, name, password string) (account.User, error) {
	return s.setPassword(ctx, by, name, password, "")
}

// setPassword refuses if a login is given, and is no longer the user's.
func (s *Service) setPassword(ctx context.Context, by audit.Origin, name, password string, proven account.LoginID) (account.User, error) {
	hash, err := queued(ctx, s.hashing, func() (account.Hash, error) { return account.HashPassword(password) })
	if err != nil {
		return account.User{}, err
	}
	details, err := s.edit(ctx, name, func(user *account.Record, _ *access.Limits) (audit.Event, error) {
		if proven != "" && proven != user.LoginID() {
			return audit.Event{}, ErrLoginEnded
		}
		user.Hash, user.PasswordSetAt = hash, stamp(s.config.Now())
		return by.Did("user.passwd", s.config.Now(), "%s", user.Name), nil
	})
	return details.User, err
}

// OwnPassword replaces the caller's password.
type OwnPassword struct {
	Old string `json:"old_password"`
	New string `json:"password"`
}

// SetOwnPassword checks the old password as a login does, so that a stolen session cannot take the user over.
func (s *Service) SetOwnPassword(ctx context.Context, who Caller, change OwnPassword) (account.User, error) {
	if _, stored := s.users.Get().Users[who.Name]; !stored {
		return account.User{}, fault.Usage.Errorf("%s has no password that the Hub keeps", who.Name).Code(fault.Conflict).
			Hint("name the user whose password it is; with single sign-on, change it at the provider")
	}
	login, err := s.Login(ctx, string(who.Name), change.Old, who.Origin.Addr)
	if fault.KindOf(err) == fault.Denied {
		return account.User{}, fault.Denied.Errorf("the old password is wrong").Code(fault.Forbidden).Hint("an admin can set a new one without it")
	} else if err != nil {
		return account.User{}, err
	}
	return s.setPassword(ctx, who.Origin, string(who.Name), change.New, login.ID())
}

// RemoveUser deletes a user, which ends its logins.
func (s *Service) RemoveUser(ctx context.Context, by audit.Origin, name string) (removed account.User, err error) {
	_, err = s.edit(ctx, name, func(user *account.Record, limits *access.Limits) (audit.Event, error) {
		removed, *user, *limits = user.User, account.Record{}, access.Limits{}
		return by.Did("user.remove", s.config.Now(), "%s", removed.Name), nil
	})
	return removed, err
}

// edit removes a user that change leaves empty.
func (s *Service) edit(ctx context.Context, typed string, change func(*account.Record, *access.Limits) (audit.Event, error)) (details UserDetails, err error) {
	name, err := account.ParseName(typed)
	if err != nil {
		return details, err
	}
	err = s.update(ctx, func(r *usersDocument, a *accessDocument) ([]audit.Event, error) {
		before, stored := r.Users[name]
		if !stored {
			return nil, fault.Usage.Errorf("there is no stored user %q", name).Code(fault.NotFound).Hint("see `scout-hub user list`")
		}
		user, limits := before, a.Limits[name]
		event, err := change(&user, &limits)
		// The sessions go first, or a return to an earlier role would bring them back.
		if err == nil && s.store != nil && user.LoginID() != before.LoginID() {
			err = s.store.EndSessionsOf(ctx, name)
		}
		if r.Users[name] = user; user.Name == "" {
			delete(r.Users, name)
		}
		a.setLimits(name, limits)
		details = UserDetails{user.User, a.limitsOf(name, user.Role)}
		return []audit.Event{event}, err
	})
	return details, err
}
