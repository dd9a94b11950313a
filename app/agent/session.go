package agent

import (
	"cmp"
	"context"
	"sync"
	"time"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

const (
	defaultHeartbeat = 30 * time.Second
	// answerTimeout bounds a heartbeat or a report on the slowest link. The link gives up much sooner on a silent Hub.
	answerTimeout = 15 * time.Minute
)

// session keeps a host on NATS. It watches the keeper's identity, and passes policies on to it.
type session struct {
	cfg       *Config
	keeper    *keeper
	health    *health
	onConnect func()
	process   message.ProcessID
	brokers   brokerDialer
	commands  commands

	conn     watched[*brokerConn] // nil while there is none
	failure  watched[error]       // why there is none
	policies chan policy.Signed   // one that does not fit comes again with a heartbeat's reply
}

// run returns when ctx ends, and all that it started has stopped.
func (s *session) run(ctx context.Context) {
	var work sync.WaitGroup
	// Asking about a new signer has its own goroutine, so that later policies do not wait for the Hub.
	unknownSigner := make(signal, 1)
	work.Go(func() {
		defer close(unknownSigner)
		for {
			select {
			case signed := <-s.policies:
				if !s.keeper.applyPushedPolicy(signed) {
					trySend(unknownSigner, struct{}{})
				}
			case <-ctx.Done():
				return
			}
		}
	})
	work.Go(func() {
		for range unknownSigner {
			_ = s.keeper.refresh(ctx, true) // the policy's warning stays
		}
	})
	s.stayConnected(ctx)
	s.commands.stop()
	work.Wait()
}

func (s *session) setFailure(err error) {
	s.failure.set(err)
	s.health.record(NotConnected, err)
}

// serve holds a connection until it is lost or the policy forbids it. The error is nil when there
// is a new certificate to connect with. Changed is closed by the next change of the identity.
func (s *session) serve(ctx context.Context, conn *brokerConn) (changed <-chan struct{}, err error) {
	var heartbeats sync.WaitGroup
	connected, stop := context.WithCancel(ctx)
	defer heartbeats.Wait()
	defer conn.Close()
	defer stop()
	id, changed := s.keeper.current.watch()
	s.keeper.trust.listen(conn.BrokerLink)
	if link, ok := conn.BrokerLink.(ports.WorkloadListener); ok {
		if err := link.ListenForWorkloads(s.keeper.workloads.Heard); err != nil {
			return changed, err
		}
	}
	err = conn.Listen(
		func(command message.Command) { s.commands.handle(ctx, command) },
		func(signed policy.Signed) { trySend(s.policies, signed) })
	if err != nil {
		return changed, err
	}
	s.setFailure(nil)
	s.health.record(Revoked, nil)
	s.onConnect()
	s.keeper.workloads.Reconnected()
	s.health.record(RevocationUnknown, conn.peer.warning(id.rule()))
	defer func() { _ = s.health.swap(RevocationUnknown, nil) }()
	s.conn.set(conn)
	defer s.conn.set(nil)
	s.cfg.Log.Info("connected", "broker", conn.url)
	s.commands.resend()
	heartbeats.Go(func() { s.sendHeartbeats(connected, conn) })

	for ; id.Cert == conn.cert && ctx.Err() == nil; id, changed = s.keeper.current.watch() {
		if err := cmp.Or(id.permitsNATS(s.cfg.Now()), conn.peer.check(id.rule())); err != nil {
			return changed, err
		}
		s.health.record(RevocationUnknown, conn.peer.warning(id.rule()))
		select {
		case <-changed:
		case <-time.After(pollInterval):
		case <-ctx.Done():
		case <-conn.Alive().Done():
			s.cfg.addresses.doubtRoute()
			return changed, context.Cause(conn.Alive())
		}
	}
	return changed, nil
}
