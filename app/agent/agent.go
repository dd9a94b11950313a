// Package agent is Scout itself: it enrolls a host, renews its certificate and keeps it connected.
// No failure costs the host the identity that it has.
//
// The keeper owns the identity, the schedule decides when the keeper checks it, and the session
// holds the NATS connection. They write warnings to the health, and never read them.
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"sync/atomic"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// Config is all that an Agent touches.
type Config struct {
	Settings

	Dir    ports.DataDir
	Keys   ports.Keys
	Hub    ports.HubDialer
	Broker ports.BrokerDialer
	CRLs   ports.CRLSource

	// Now is the wall clock, which may be wrong and may step.
	Now func() time.Time
	// Uptime never steps, and goes on while the host sleeps.
	Uptime func() time.Duration

	// Version is the program's, for heartbeats.
	Version string
	// Log is slog's default if nil.
	Log *slog.Logger

	// Installed, if set, runs at start and after each commit. Old keys are kept, and it is
	// tried again, until it succeeds.
	Installed func(context.Context, ports.HostIdentity) error
	// TrustExport, if set, gets the issuing CAs' bundle and CRLs. Without it they are never fetched.
	TrustExport ports.HostTrustExport
	// OIDCTokens, if set, gives the proof for Settings.Join. Without it the proof is the TPM's.
	OIDCTokens ports.OIDCTokenSource
	// Doctor, if set, answers the Hub's doctor command.
	Doctor func(context.Context, *Agent) (json.RawMessage, error)

	addresses *addressBook
}

// Agent is one host's Scout. Call Enroll, Replace, Open or Inspect first. It is safe for concurrent use.
type Agent struct {
	cfg      Config
	running  atomic.Bool
	health   *health
	schedule *schedule
	keeper   *keeper
	session  *session
}

// New returns an Agent. It does no I/O.
func New(cfg Config) *Agent {
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	cfg.addresses = &addressBook{}
	a := &Agent{cfg: cfg}
	a.health = &health{log: cfg.Log, running: a.running.Load, segment: cfg.Profile.Segment, changed: make(signal, 1), causes: map[message.WarningCode]error{}}
	a.schedule = &schedule{cfg: &a.cfg, wake: make(signal, 1)}
	a.schedule.expectProgress(0)
	a.keeper = newKeeper(&a.cfg, a.health, a.schedule)
	a.keeper.workloads = a.newWorkloads()
	a.session = &session{
		cfg: &a.cfg, keeper: a.keeper, health: a.health, onConnect: a.schedule.brokerAnswered,
		process: message.ProcessID(rand.Text()), brokers: brokerDialer{cfg: &a.cfg}, policies: make(chan policy.Signed, 4),
	}
	a.session.commands = commands{cfg: &a.cfg, conn: &a.session.conn, execute: a.execute, seen: map[message.CommandID]*pendingCommand{}}
	return a
}

// Enroll gives the host an identity, or fails at once. If it has one, Enroll is Open, the token
// stays unspent, and fresh is false.
func (a *Agent) Enroll(ctx context.Context) (fresh bool, err error) { return a.keeper.open(ctx, true) }

// Open loads and verifies the stored identity. It needs neither the Hub nor a device, unless the
// configured pins are newer than the stored ones.
func (a *Agent) Open(ctx context.Context) error {
	_, err := a.keeper.open(ctx, false)
	return err
}

// Inspect verifies an identity that was read without the lock. A bad key file is a warning.
// After it, only Status and Identity may be called.
func (a *Agent) Inspect(ctx context.Context, stored ports.HostIdentity) error {
	return a.keeper.inspect(ctx, stored)
}

// Replace enrolls over whatever the directory holds, even a damaged identity. The old files
// stay until the new ones are committed.
func (a *Agent) Replace(ctx context.Context) error { return a.keeper.replace(ctx) }

// Rotate replaces the key and certificate now. With a store, the identity moves there.
func (a *Agent) Rotate(ctx context.Context, store ports.KeyStore) error {
	return a.RotateAs(ctx, store, identity.Profile{})
}

// RotateAs is Rotate with another name, location or labels. If it succeeds, those that are given replace the
// configured ones for as long as the Agent lasts.
func (a *Agent) RotateAs(ctx context.Context, store ports.KeyStore, profile identity.Profile) error {
	if err := profile.Check(); err != nil {
		return err
	}
	return a.keeper.rotate(ctx, store, profile)
}

// CheckAdmission fails if the Hub refuses this host's certificate. It waits only briefly, and a Hub that cannot be
// asked is no failure.
func (a *Agent) CheckAdmission(ctx context.Context) error { return a.keeper.checkAdmission(ctx) }

// Check asks the Hub what has changed, rotates if that is due, and finishes what a failure left
// undone. Run calls it on time, and again after an error.
func (a *Agent) Check(ctx context.Context) error { return a.keeper.check(ctx) }

// CleanUp runs Config.Installed and deletes old keys, as a commit does. A failure is a warning.
func (a *Agent) CleanUp(ctx context.Context) { _ = a.keeper.cleanUp(ctx) }

// Reset deletes the identity, and then its keys from any token.
func (a *Agent) Reset(ctx context.Context) error { return a.keeper.reset(ctx) }

// Identity implements ports.IdentitySource.
func (a *Agent) Identity() (current ports.HostIdentity, changed <-chan struct{}) {
	id, changed := a.keeper.current.watch()
	if id != nil {
		current = id.HostIdentity
	}
	return current, changed
}

// Connect makes one connection to a broker, which the caller closes. The Hub does not count it
// as a running Scout.
func (a *Agent) Connect(ctx context.Context) (ports.BrokerLink, error) {
	conn, _, err := a.session.connect(ctx, &reconnectStorm{})
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// Report sends a report until the Hub has stored or refused it, or ctx ends. While Run is up
// it waits out a lost connection; otherwise it connects by itself, and fails if it cannot.
func (a *Agent) Report(ctx context.Context, kind identity.ReportKind, body []byte) error {
	return a.session.report(ctx, kind, body, a.running.Load)
}
