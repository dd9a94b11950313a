// Package agent is Scout itself: it enrolls a host, keeps its certificate fresh and keeps it
// connected. Whatever goes wrong on the way, it holds on to the identity that it has.
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"sync/atomic"
	"time"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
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
	// Doctor, if set, answers the Hub's doctor command.
	Doctor func(context.Context, *Agent) (json.RawMessage, error)
}

// Agent is one host's Scout. Enroll, Replace, Open or Inspect comes first. It is safe for concurrent use.
type Agent struct {
	cfg     Config
	process message.ProcessID

	held     atomic.Pointer[held]
	crl      atomic.Pointer[pki.CRL]
	health   health
	commands commands
	uplink   uplink

	running atomic.Bool
	// ticked is how long after born the upkeep loop last went round.
	born   time.Time
	ticked atomic.Int64
	// pinGood ends when the identity's token rejects the PIN.
	pinGood   context.Context
	rejectPIN context.CancelCauseFunc
	// moving: the successions lead to another CA, which makes the certificate due.
	moving atomic.Bool
	// retryNow: the Hub is back, so a failed check need not sit out its backoff.
	retryNow atomic.Bool
	// restUntil is the Uptime before which there is no further unasked rotation.
	restUntil atomic.Int64

	changed signal             // the identity, policy or brokers are new
	wake    signal             // the next check may have come closer
	offers  chan policy.Signed // policies that came over NATS

	// turn is held while the identity may change, and guards the rest.
	turn chan struct{}
	// unsure: a commit failed, so the directory may hold another identity than this process.
	// unsaved: state.json is behind. untidy: the last commit's clean-up is not done.
	unsure, unsaved, untidy bool
}

// New returns an Agent. It does no I/O.
func New(cfg Config) *Agent {
	cfg.Log = cmp.Or(cfg.Log, slog.Default())
	a := &Agent{
		cfg: cfg, process: message.ProcessID(rand.Text()),
		changed: make(signal, 1), wake: make(signal, 1), offers: make(chan policy.Signed, 4),
		turn: make(chan struct{}, 1), born: time.Now(),
	}
	a.pinGood, a.rejectPIN = context.WithCancelCause(context.Background())
	return a
}

// inTurn runs work while nothing else changes the identity.
func (a *Agent) inTurn(ctx context.Context, work func() error) error {
	select {
	case a.turn <- struct{}{}:
		defer func() { <-a.turn }()
		return work()
	case <-ctx.Done():
		return interrupted(ctx)
	}
}

// signal wakes one waiter, now or when it next waits.
type signal chan struct{}

func (s signal) raise() { offer(s, struct{}{}) }

// offer drops a value for which there is no room.
func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

func (s signal) clear() {
	select {
	case <-s:
	default:
	}
}
