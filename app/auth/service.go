// Package auth keeps the users and their sessions, checks logins at a bounded cost, and decides what each role may do.
package auth

import (
	"cmp"
	"context"
	"net/netip"
	"sync"
	"time"

	"cyphers.example/scout/app/auditlog"
	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/app/gate"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
)

// Config is what the service needs.
type Config struct {
	Store    ports.Documents
	Refusals *auditlog.Refusals
	Now      func() time.Time
	// NodeSecret is what account.Node's password is derived from. Without one, it cannot log in.
	NodeSecret []byte
	// Builtin turns the built-in login on.
	Builtin bool
	// Settings, if set, has the life of a session.
	Settings func() settings.Settings
	// Hubs, if set, refuses what a live Hub lacks.
	Hubs *cluster.Hubs
	// Providers is needed for single sign-on.
	Providers ports.IdentityProviders
}

// Service decides logins from its local copy of the users, so it works while the database is unavailable.
type Service struct {
	config       Config
	nodePassword string
	users        *state.Document[usersDocument]
	access       *state.Document[accessDocument]
	store        operatorStore // nil if config.Store is none
	throttle     throttle
	hashing      *gate.Gate
	lookups      *gate.Gate
	ended        sync.Map // of account.LoginID; see End
}

// Open reads the users.
func Open(ctx context.Context, config Config) (*Service, error) {
	users, err := openUsers(ctx, config.Store)
	if err != nil {
		return nil, err
	}
	s := &Service{config: config, users: users, hashing: newHashQueue(), lookups: newLookupQueue()}
	if s.access, err = state.Open(ctx, config.Store, "access", newAccessDocument); err != nil {
		return nil, err
	}
	s.store, _ = config.Store.(operatorStore)
	if len(config.NodeSecret) > 0 {
		s.nodePassword = account.NodePassword(config.NodeSecret)
	}
	return s, nil
}

// Refresh loads changes to the users that another Hub made.
func (s *Service) Refresh(ctx context.Context) error {
	err := s.users.Refresh(ctx)
	if err == nil {
		s.ended.Clear()
	}
	return cmp.Or(err, s.access.Refresh(ctx))
}

func (s *Service) directory() account.Directory {
	return account.Directory{NodePassword: s.nodePassword, Users: s.users.Get().Users, Builtin: s.config.Builtin, SSORevision: s.access.Get().SSORevision}
}

// Login decides a password login. from is the connection's own source address.
func (s *Service) Login(ctx context.Context, name, password string, from netip.Addr) (account.Login, error) {
	attempt := account.Attempt{Name: name, Password: password, From: from.Unmap()}
	// Node's password cannot be guessed and needs no hashing, so it skips the throttle and the queue.
	if directory := s.directory(); directory.IsNode(attempt) {
		return directory.Decide(attempt)
	}
	login, err := s.decideQueued(ctx, attempt)
	// Audit a wrong password even if ctx has ended: a half-closed client still reads the answer.
	if err != nil && (ctx.Err() == nil || fault.KindOf(err) == fault.Denied) {
		origin := audit.Origin{Actor: audit.Actor(s.directory().Claimed(attempt)), Addr: attempt.From}
		detail := err.Error()
		if hint := fault.HintOf(err); fault.KindOf(err) == fault.Denied {
			detail += ": " + hint // NATS cannot carry it to the client
		}
		s.config.Refusals.Count(origin.Did("login.refuse", s.config.Now(), "%s", detail))
	}
	return login, err
}

func (s *Service) decideQueued(ctx context.Context, attempt account.Attempt) (account.Login, error) {
	if err := s.throttle.check(attempt.From, s.config.Now()); err != nil {
		return account.Login{}, err
	}
	return queued(ctx, s.hashing, func() (account.Login, error) {
		// Those ahead in the queue may have used up this address's failures.
		if err := s.throttle.check(attempt.From, s.config.Now()); err != nil {
			return account.Login{}, err
		}
		login, err := s.directory().Decide(withoutProxiedAddress(ctx, attempt))
		if err == nil && s.hasEnded(login) {
			login, err = account.Directory{}.Decide(attempt) // refused as an unknown user is
		}
		if err != nil {
			s.throttle.fail(attempt.From, s.config.Now())
		}
		return login, err
	})
}

// Holds reports whether a login is still good: not after its user was removed, or got a new password or role.
func (s *Service) Holds(login account.Login) bool {
	return s.directory().Holds(login) && !s.hasEnded(login)
}

// Warnings warns while the built-in login works.
func (s *Service) Warnings() []message.Warning {
	if !s.directory().BuiltinWorks() {
		return nil
	}
	return []message.Warning{{
		Code:    "builtin_user",
		Message: "the built-in login is on, so any account on this host can read the Hub as a viewer",
		Hint:    "turn it off with --builtin-user=false, or builtin_user = false in the config file",
	}}
}

// Forbid audits and returns the refusal of something that a role does not allow.
func (s *Service) Forbid(by audit.Origin, role account.Role, what string) error {
	err := fault.Denied.Errorf("the role %s does not allow %s", role, what).Code(fault.Forbidden).
		Hint("ask an admin, or run the command on the Hub's host without --user")
	s.config.Refusals.Count(by.Did("request.refuse", s.config.Now(), "%s", err))
	return err
}
