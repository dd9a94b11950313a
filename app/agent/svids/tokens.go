package svids

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
)

// The bounds are for each identity, so that one caller can neither evict nor hold up the tokens of another.
const (
	maxCachedBytes = 128 << 10
	maxRequests    = 2
	tokenTimeout   = 30 * time.Second
)

type audienceKey [sha256.Size]byte

// tokenCache holds one identity's tokens. Keeper.mu guards it.
type tokenCache struct {
	byAudience map[audienceKey]*token
	requests   *semaphore.Weighted
	// refusal is the answer until the Uptime that its Retry-After names.
	refusal      error
	refusedUntil time.Duration
}

// token is on its way until done is closed.
type token struct {
	done  chan struct{}
	value workload.Token
	err   error
	// It is served until half of its life has gone, by either clock.
	staleAt     time.Time
	staleUptime time.Duration
	// bundle is the version that it was verified with.
	bundle int64
}

func (c *tokenCache) drop(unfit func(*token) bool) {
	maps.DeleteFunc(c.byAudience, func(_ audienceKey, t *token) bool { return t.value != "" && unfit(t) })
}

func (c *tokenCache) dropStale(now time.Time, uptime time.Duration) {
	c.drop(func(t *token) bool { return !now.Before(t.staleAt) || uptime >= t.staleUptime })
}

// dropUnlessVerifiedWith keeps no token whose key may have been retired.
func (c *tokenCache) dropUnlessVerifiedWith(bundle workload.Bundle) {
	c.drop(func(t *token) bool { return t.bundle != bundle.Version })
}

// trim drops the oldest tokens until the rest fit.
func (c *tokenCache) trim() {
	size := 0
	newestFirst := slices.SortedFunc(maps.Values(c.byAudience), func(a, b *token) int { return int((b.staleUptime - a.staleUptime).Milliseconds()) })
	for _, t := range newestFirst {
		if size += len(t.value); size > maxCachedBytes {
			c.drop(func(other *token) bool { return other == t })
		}
	}
}

// WorkloadToken implements ports.WorkloadSource. Callers that want the same token share one request.
func (k *Keeper) WorkloadToken(ctx context.Context, request workload.TokenRequest, spend func() error) (workload.Token, error) {
	if err := request.CheckAudience(); err != nil {
		return "", err
	}
	t, err := k.tokenFor(ctx, request, spend)
	if err != nil {
		return "", err
	}
	select {
	case <-t.done:
		return t.value, t.err
	case <-ctx.Done():
		return "", fault.Unreachable.Errorf("gave up waiting for the Hub: %w", ctx.Err())
	}
}

func (k *Keeper) tokenFor(ctx context.Context, request workload.TokenRequest, spend func() error) (*token, error) {
	key := audienceKey(sha256.Sum256(fmt.Appendf(nil, "%q", request.Audience)))
	k.mu.Lock()
	defer k.mu.Unlock()
	at := slices.IndexFunc(k.entries, func(e *entry) bool { return e.Name == request.Name })
	// The caller was checked against the snapshot, which may be a moment behind.
	if at < 0 || !slices.ContainsFunc(k.snapshot.SVIDs, func(s workload.SVID) bool { return s.Name == request.Name && s.Digest() == k.entries[at].Digest() }) {
		return nil, errNotHeld(request.Name)
	}
	e, uptime := k.entries[at], k.cfg.Uptime()
	c := &e.tokens
	c.dropStale(k.cfg.Now(), uptime)
	switch t := c.byAudience[key]; {
	case t != nil:
		return t, nil
	case e.disputed: // the Hub's identity of this name may be for other callers
		return nil, errDisputed(e.Name)
	case uptime < c.refusedUntil:
		return nil, c.refusal
	}
	if err := spend(); err != nil {
		return nil, err
	}
	if c.byAudience == nil {
		c.byAudience, c.requests = map[audienceKey]*token{}, semaphore.NewWeighted(maxRequests)
	}
	t := &token{done: make(chan struct{})}
	c.byAudience[key] = t
	go func() {
		// Others may be waiting too, so the request goes on if this caller leaves.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), tokenTimeout)
		defer cancel()
		value, err := k.requestToken(ctx, c.requests, request)
		k.finishToken(e, key, request.Audience, value, err)
	}()
	return t, nil
}

func errNotHeld(name workload.Name) error {
	return fault.Denied.Errorf("this host does not have the workload %.80q", name)
}

func (k *Keeper) requestToken(ctx context.Context, turns *semaphore.Weighted, request workload.TokenRequest) (workload.Token, error) {
	if err := turns.Acquire(ctx, 1); err != nil {
		return "", fault.Unreachable.Errorf("the Hub has not answered earlier requests for tokens")
	}
	defer turns.Release(1)
	// A rotation of the host ends the connections of its former certificate, and a caller is waiting.
	before, _ := k.cfg.Host.Identity()
	token, err := k.askForToken(ctx, request)
	if now, _ := k.cfg.Host.Identity(); err != nil && !fault.IsRevoked(err) && !now.Cert.Equal(before.Cert) {
		return k.askForToken(ctx, request)
	}
	return token, err
}

func (k *Keeper) askForToken(ctx context.Context, request workload.TokenRequest) (workload.Token, error) {
	hub, err := k.cfg.Dial(ctx, false)
	if err != nil {
		return "", err
	}
	defer hub.Close()
	reply, err := hub.WorkloadToken(ctx, request)
	return reply.Token, err
}

func (k *Keeper) finishToken(e *entry, key audienceKey, audience []string, value workload.Token, err error) {
	if fault.IsRevoked(err) {
		k.Withdraw()
		k.cfg.Warn(UpdateFailed, err) // it becomes the warning that the host is revoked
	}
	now, uptime := k.cfg.Now(), k.cfg.Uptime()
	k.mu.Lock()
	defer k.mu.Unlock()
	c := &e.tokens
	t := c.byAudience[key]
	defer close(t.done)
	switch {
	case fault.KindOf(err) == fault.Usage: // the audience was checked, so it is not the caller's mistake
		err = fault.Protocol.Errorf("%w", err)
	case err != nil:
		c.refusal, c.refusedUntil = err, uptime+min(fault.RetryAfterOf(err), time.Minute)
	case !slices.Contains(k.entries, e):
		err = errNotHeld(e.Name)
	default:
		err = t.accept(value, k.trust.bundle, e, audience, now, uptime)
	}
	if t.err = err; err != nil {
		delete(c.byAudience, key)
	}
	c.trim()
}

func (t *token) accept(value workload.Token, bundle workload.Bundle, e *entry, audience []string, now time.Time, uptime time.Duration) error {
	dates, err := value.Verify(bundle, e.ID, audience)
	if err != nil {
		return err
	}
	if !now.Before(dates.NotAfter) {
		return errExpiredOnArrival
	}
	half := dates.NotAfter.Sub(dates.NotBefore) / 2
	t.value, t.bundle, t.staleAt, t.staleUptime = value, bundle.Version, dates.NotBefore.Add(half), uptime+half
	return nil
}
