package dial

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
)

// The pause before a repeat doubles from the first to the longest.
const firstPause, longestPause = 50 * time.Millisecond, time.Second

// search hands out the routes to a server, and collects their failures.
type search struct {
	Plan
	addr   string
	began  time.Time
	resume *Attempt // an earlier success, whose connection may still be open

	fresh    []Route // not tried yet
	tried    []Route // worth repeating, the longest unused first
	resolved bool
	seen     []Route
	attempts int
	pause    time.Duration

	best, proxyErr error
}

func newSearch(addr string, plan Plan) *search {
	s := &search{Plan: plan, addr: addr, began: time.Now(), pause: firstPause}
	schemes := []string{"https"}
	if plan.PlainHTTP {
		schemes = []string{"http", "https"}
	}
	for _, scheme := range schemes {
		via, err := proxyFor(scheme, addr)
		if err != nil {
			s.proxyErr = err
		}
		if via != nil {
			s.fresh = append(s.fresh, Route{addr: addr, proxy: via, forward: scheme == "http" && !isSOCKS(via)})
			s.resolved = plan.OnlyProxy
		}
	}
	return s
}

// next returns nil if there is nothing to try at present.
func (s *search) next(ctx context.Context, mayRepeat bool) (a *Attempt) {
	if a, s.resume = s.resume, nil; a == nil {
		route, ok := s.nextFresh(ctx)
		if !ok && mayRepeat {
			route, ok = s.nextRepeat(ctx)
		}
		if !ok {
			return nil
		}
		a = &Attempt{route: route}
	}
	s.attempts++
	s.seen, s.tried = append(s.seen, a.route), append(s.tried, a.route)
	return a
}

func (s *search) nextFresh(ctx context.Context) (route Route, ok bool) {
	for len(s.fresh) > 0 || !s.resolved {
		if len(s.fresh) == 0 { // only at this point, since a host behind a proxy may have no DNS
			var err error
			if s.fresh, err = resolve(ctx, s.addr); err != nil && ctx.Err() == nil {
				s.failed(Route{}, Classify(s.addr, connectError{err}))
			}
			s.resolved = true
		} else if route, s.fresh = s.fresh[0], s.fresh[1:]; !slices.Contains(s.seen, route) {
			return route, true
		}
	}
	return route, false
}

func (s *search) nextRepeat(ctx context.Context) (route Route, ok bool) {
	if len(s.tried) == 0 || s.attempts >= s.Attempts || time.Since(s.began) > s.Within {
		return route, false
	}
	select {
	case <-time.After(s.pause/2 + rand.N(s.pause/2)):
	case <-ctx.Done():
		return route, false
	}
	route, s.tried, s.pause = s.tried[0], s.tried[1:], min(2*s.pause, longestPause)
	return route, true
}

func (s *search) failed(route Route, err error) {
	if !maybeOneHub(err) {
		s.tried = slices.DeleteFunc(s.tried, func(r Route) bool { return r == route })
	}
	if route.proxy != nil && s.proxyErr == nil && is[connectError](err) {
		s.proxyErr = err
	}
	if usefulness(err) > usefulness(s.best) {
		s.best = err
	}
}

// explain adds what is wrong with the proxy, since that may be why no Hub was reached.
func (s *search) explain(ctx context.Context) error {
	err := s.best
	if err == nil || errors.Is(ctx.Err(), context.Canceled) {
		err = Classify(s.addr, ctx.Err())
	}
	if s.proxyErr == nil || errors.Is(err, s.proxyErr) || usefulness(err) > 3 {
		return err
	}
	return fault.KindOf(err).Errorf("%w; %s", err, s.proxyErr.Error()).Hint("%s; or else %s", fault.HintOf(s.proxyErr), fault.HintOf(err))
}
