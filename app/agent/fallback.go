package agent

import (
	"context"
	"strings"
	"sync"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
)

// hubURLFailed is a notice and no warning, because the host can still rotate.
const hubURLFailed message.WarningCode = "hub_url_failed"

// route is how the enrollment port was last reached.
type route struct {
	url string
	// skipped says why the configured URL is not the one in use.
	skipped error
	// inDoubt means that something has happened since which may have cut the host off.
	inDoubt bool
}

func (b *addressBook) lastRoute() route {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.route
}

func (b *addressBook) setRoute(r route) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.route = r
}

// noteFailure ends the notice, which would name a URL that does not work either.
func (b *addressBook) noteFailure() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.route.skipped = nil
}

func (r route) notices() []message.Warning {
	if r.skipped == nil {
		return nil
	}
	return []message.Warning{message.WarningOf(hubURLFailed, r.skipped)}
}

func errSkipped(configured, inUse string, cause error) error {
	return fault.KindOf(cause).Errorf("the configured %s does not work, so Scout uses %s: %w", configured, inUse, cause).
		Hint("if the Hub has moved, set hub_url = %q in Scout's config, and restart Scout", inUse)
}

// dialAny asks at each URL in turn, until a Hub that matches the pin answers or refuses.
func (c *hubConn) dialAny(ctx context.Context, urls []string) (info message.HubInfo, err error) {
	last := c.cfg.addresses.lastRoute()
	var first, reported error
	var fromHub bool
	for i, url := range urls {
		if i > 0 {
			c.Close()
		}
		c.url, c.untried = url, urls[i+1:]
		if info, err = c.dial(ctx); err == nil {
			c.noteRoute(urls[0], first, last)
			return info, nil
		}
		if c.isFinal(err) {
			return info, err
		}
		if i == 0 {
			first = err
		}
		// A Hub's own words say most, and then the URL that worked last: an old name may fail for good.
		if pinned := c.chain.Load() != nil; i == 0 || !fromHub && (pinned || url == last.url) {
			reported, fromHub = err, pinned
		}
		if ctx.Err() != nil {
			return info, reported
		}
	}
	c.cfg.addresses.noteFailure()
	if len(urls) > 1 {
		return info, fault.KindOf(reported).Errorf("%w\n  none of the Hub's addresses works: %s", reported, strings.Join(urls, ", "))
	}
	return info, reported
}

// noteRoute records that c.url has answered. Cause is why the configured URL did not.
func (c *hubConn) noteRoute(configured string, cause error, last route) {
	next := route{url: c.url}
	if cause != nil {
		next.skipped = errSkipped(configured, c.url, cause)
		if last.url != c.url {
			c.cfg.Log.Warn(next.skipped.Error(), "code", hubURLFailed, "hint", fault.HintOf(next.skipped))
		}
	}
	c.cfg.addresses.setRoute(next)
}

// Enroll goes on to the next URL if a Hub cannot issue. A repeated request gets the same answer.
func (c *hubConn) Enroll(ctx context.Context, request message.EnrollRequest) (message.EnrollReply, error) {
	return askAny(ctx, c, func() (message.EnrollReply, error) { return c.EnrollClient.Enroll(ctx, request) })
}

// askAny repeats a request at the untried URLs for as long as Hubs are unavailable.
func askAny[Reply any](ctx context.Context, c *hubConn, ask func() (Reply, error)) (Reply, error) {
	reply, err := ask()
	for fault.CodeOf(err) == fault.Unavailable && len(c.untried) > 0 && ctx.Err() == nil {
		c.Close()
		c.url, c.untried = c.untried[0], c.untried[1:]
		if _, failure := c.dial(ctx); failure == nil {
			reply, err = ask()
		} else if c.isFinal(failure) {
			err = failure
		}
	}
	return reply, err
}

// isFinal reports whether an error is the Hub's verdict or this host's own fault, so that no other URL would help.
func (c *hubConn) isFinal(err error) bool {
	kind := fault.KindOf(err)
	return kind == fault.KeyStore || c.chain.Load() != nil && (kind == fault.Denied || kind == fault.Usage)
}

// confirm presents a new certificate at the URL that issued it, which tells the Hub that it has arrived.
// If this fails, any later use does. Otherwise it calls then with the connection.
func (c *hubConn) confirm(ctx context.Context, id *verifiedIdentity, then func(context.Context, *hubConn)) {
	if id.key.open(ctx) != nil {
		return
	}
	first := &hubConn{cfg: c.cfg, url: c.url, as: id, state: id.State}
	if info, err := first.dial(ctx); err == nil {
		first.assignments, first.hostTrust = info.Assignments, info.HostTrust
		then(ctx, first)
	}
	first.Close()
}

// probeAny returns the first probe that works. It makes all but the first at once, so that the doctor ends in time.
func probeAny(urls []string, probe func(url string) hubProbe) hubProbe {
	configured := probe(urls[0])
	if configured.err == nil {
		return configured
	}
	others := make([]hubProbe, len(urls)-1)
	var probing sync.WaitGroup
	for i, url := range urls[1:] {
		probing.Go(func() { others[i] = probe(url) })
	}
	probing.Wait()
	for _, other := range others {
		if other.err == nil {
			other.skipped = errSkipped(configured.url, other.url, configured.err)
			return other
		}
	}
	return configured
}
