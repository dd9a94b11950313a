package dial

import (
	"context"
	"net"
	"net/http"
	"time"
)

// An address gets a second connection only after this many times Plan.Overlap of silence, which
// is longer than a busy Hub takes to say that it is busy.
const repeatOverlaps = 3

// Plan says how hard Try tries.
type Plan struct {
	// Overlap is how long an attempt may be silent before the next one starts beside it. So a frozen
	// Hub costs little time, and a slow one can still answer.
	Overlap time.Duration
	// Every route is tried once. Those with a sick Hub are repeated up to Attempts in all, and Within this time.
	Attempts int
	Within   time.Duration
	// OnlyProxy forbids direct connections where a proxy applies.
	OnlyProxy bool
	// PlainHTTP puts HTTP_PROXY before HTTPS_PROXY.
	PlainHTTP bool
}

// Attempt is one use of a route.
type Attempt struct {
	Meter
	route     Route
	transport *http.Transport // nil until HTTP needs it
	turn      chan struct{}   // full while an attempt is exclusive
	exclusive bool
}

// Connect opens a TCP connection to the server.
func (a *Attempt) Connect(ctx context.Context) (net.Conn, error) {
	return a.route.connect(ctx, &a.Meter)
}

// Exclusive waits until no other attempt is past this call. None starts or passes until this one fails.
func (a *Attempt) Exclusive(ctx context.Context) error {
	select {
	case a.turn <- struct{}{}:
		a.exclusive = true
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Try runs do on the routes to addr until it succeeds or gets a verdict, and otherwise returns the most
// useful error. Attempts may overlap; do must return a classified error, and end with its context.
func Try[T any](ctx context.Context, addr string, plan Plan, do func(context.Context, *Attempt) (T, error)) (T, error) {
	result := try(ctx, newSearch(addr, plan), func(ctx context.Context, a *Attempt) (any, error) { return do(ctx, a) })
	value, _ := result.value.(T) // nil if no attempt ended the search
	return value, result.err
}

// outcome is not generic, or the program would hold a copy of try for each type of reply.
type outcome struct {
	attempt *Attempt
	value   any
	err     error
}

func try(ctx context.Context, s *search, do func(context.Context, *Attempt) (any, error)) outcome {
	ctx, cancel := context.WithCancel(ctx)
	outcomes, turn, running := make(chan outcome), make(chan struct{}, 1), 0
	defer func() {
		for cancel(); running > 0; running-- {
			(<-outcomes).attempt.close()
		}
	}()
	start := func(a *Attempt) {
		a.turn = turn
		running++
		go func() {
			value, err := do(ctx, a)
			outcomes <- outcome{a, value, err}
		}()
	}

	var newest *Attempt
	for silences, due := 0, true; ; {
		if due && ctx.Err() == nil && len(turn) == 0 {
			if a := s.next(ctx, running == 0 || silences >= repeatOverlaps); a != nil {
				start(a)
				newest, silences = a, 0
			}
		}
		if running == 0 {
			return outcome{err: s.explain(ctx)}
		}
		silent, stop := newest.Watch(context.WithoutCancel(ctx), s.Overlap, s.Overlap)
		select {
		case <-silent.Done():
			silences, due = silences+1, true
		case result := <-outcomes:
			running--
			if result.err == nil || isFinal(result.err) {
				stop()
				return result
			}
			if result.attempt.close(); result.attempt.exclusive {
				<-turn
			}
			if ctx.Err() == nil {
				s.failed(result.attempt.route, result.err)
			}
			if due = running == 0 || result.attempt == newest; due && maybeOneHub(result.err) {
				silences = repeatOverlaps
			}
		}
		stop()
	}
}
