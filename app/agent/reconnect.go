package agent

import (
	"context"
	"math/rand/v2"
	"time"

	"cyphers.example/scout/domain/fault"
)

const (
	// steadyAfter is how long a connection must last for the backoff to start afresh.
	steadyAfter = 5 * time.Second
	// stormLength is how long after losing its connection a Scout expects the whole fleet to be reconnecting.
	stormLength = 2 * time.Minute
	// One random pause of up to a minute spreads a storm out. The backoff then resumes at 16 s.
	failuresOnceSpread = 4
)

func (s *session) stayConnected(ctx context.Context) {
	var storm reconnectStorm
	for failures, spread := 0, false; ; {
		conn, changed, err := s.connect(ctx, &storm)
		if err == nil {
			began := time.Now()
			changed, err = s.serve(ctx, conn)
			storm = reconnectStorm{ends: time.Now().Add(stormLength)}
			if time.Since(began) >= steadyAfter {
				failures, spread = 0, false
			}
		}
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			failures = 0
			continue
		}
		pause := backoff(failures, maxReconnectPause, err)
		failures++
		if storm.explains(err) && !spread {
			pause, failures, spread = rand.N(maxReconnectPause), failuresOnceSpread, true
		}
		s.setFailure(err)
		sleep(ctx, pause, changed)
	}
}

// connect asks the enrollment port when NATS fails. The policy does not govern that port, so a new
// policy or list of brokers can always arrive. Changed is closed when the identity tried is replaced.
func (s *session) connect(ctx context.Context, storm *reconnectStorm) (conn *brokerConn, changed <-chan struct{}, err error) {
	tried, changed := s.keeper.current.watch()
	conn, err = s.brokers.dialAny(ctx, tried)
	if err == nil || fault.KindOf(err) == fault.KeyStore || storm.explains(err) || ctx.Err() != nil {
		return conn, changed, err
	}
	if s.failure.get() == nil { // warn at once, since asking can take a while
		s.setFailure(err)
	}
	asked := s.keeper.refresh(ctx, fault.KindOf(err) == fault.Trust)
	if id, changed := s.keeper.current.watch(); id != tried {
		conn, err = s.brokers.dialAny(ctx, id)
		return conn, changed, err
	}
	if fault.KindOf(asked) == fault.Denied { // unlike the broker, that port says why
		return nil, changed, asked
	}
	return nil, changed, fault.KindOf(err).Errorf("%w", err).RetryAfter(fault.RetryAfterOf(asked))
}

// reconnectStorm tells whether a broker fails because the whole fleet is reconnecting.
type reconnectStorm struct{ ends, busySince time.Time }

// explains reports whether the broker is only overloaded, so that an early retry or a request to
// the enrollment port would add to its work. For a broker that stays busy it is false once in each
// stormLength, because the Hub may have named other brokers.
func (r *reconnectStorm) explains(err error) bool {
	code, now := fault.CodeOf(err), time.Now()
	switch {
	case code != fault.Busy:
		return code == fault.Slow && now.Before(r.ends)
	case r.busySince.IsZero():
		r.busySince = now
	case now.Sub(r.busySince) >= stormLength:
		r.busySince = now
		return false
	}
	return true
}
