package oidc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
)

const (
	// keysLife is how long a key that its issuer has withdrawn may still be believed.
	keysLife = 15 * time.Minute
	// fetchPause is the least time between two fetches from one issuer, whatever strangers send.
	fetchPause   = 10 * time.Second
	fetchTimeout = 5 * time.Second
	maxDocument  = 1 << 20
	maxRedirects = 5
)

// errAway names no issuer, since a stranger may hear it.
var errAway = fault.Unreachable.Errorf("the Hub cannot check the token right now").Code(fault.Unavailable).RetryAfter(fetchPause).
	Hint("try again shortly; the Hub's log has the cause")

// cachedKeys are one issuer's. The verifier's lock guards them.
type cachedKeys struct {
	keys               keySet
	fetchedAt, triedAt time.Time
	failed             bool
	// fetching is closed when the fetch in progress ends, and is nil while there is none.
	fetching chan struct{}
}

// withKeysOf tries the cached keys, and then fresh ones if a fetch is allowed.
func (v *Verifier) withKeysOf(ctx context.Context, issuer join.Issuer, verifies func(keySet) bool) (bool, error) {
	if keys, _ := v.current(issuer); verifies(keys) {
		return true, nil
	}
	if fetched := v.refresh(issuer); fetched != nil {
		select {
		case <-fetched:
		case <-ctx.Done():
			return false, errAway
		}
	}
	keys, failed := v.current(issuer)
	if verified := verifies(keys); verified || !failed {
		return verified, nil
	}
	return false, errAway
}

// current also reports whether the last fetch failed.
func (v *Verifier) current(issuer join.Issuer) (_ keySet, failed bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	cached := v.issuers[issuer]
	if cached == nil || v.now().Sub(cached.fetchedAt) > keysLife {
		return nil, true
	}
	return cached.keys, cached.failed
}

// refresh starts a fetch unless it is too soon, and returns the one to wait for, if any. Once an issuer has failed,
// only one request waits for it, so that a frozen issuer does not hold the port's connections.
func (v *Verifier) refresh(issuer join.Issuer) <-chan struct{} {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.issuers == nil {
		v.issuers = map[join.Issuer]*cachedKeys{}
	}
	cached := v.issuers[issuer]
	switch {
	case cached == nil:
		cached = new(cachedKeys)
		v.issuers[issuer] = cached
	case cached.fetching != nil && !cached.failed:
		return cached.fetching
	case cached.fetching != nil || v.now().Sub(cached.triedAt) < fetchPause:
		return nil
	}
	done := make(chan struct{})
	cached.fetching = done
	go func() { // it outlives a request that gives up
		defer close(done)
		keys, err := v.fetch(issuer)
		if err != nil {
			v.failures.Add(1)
			slog.Warn("cannot fetch an issuer's keys", "issuer", issuer, "error", err, "hint", "a Hub with no way out needs the rule's --jwks-file")
		}
		v.mu.Lock()
		defer v.mu.Unlock()
		if cached.fetching, cached.triedAt, cached.failed = nil, v.now(), err != nil; err == nil {
			cached.keys, cached.fetchedAt = keys, cached.triedAt
		}
	}()
	return done
}

func (v *Verifier) now() time.Time {
	if v.Now != nil {
		return v.Now()
	}
	return time.Now()
}

// fetch follows OpenID Connect Discovery. Package go-oidc would read a reply of any size, over any scheme.
func (v *Verifier) fetch(issuer join.Issuer) (keySet, error) {
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	document, err := v.get(ctx, strings.TrimSuffix(string(issuer), "/")+"/.well-known/openid-configuration")
	if err != nil {
		return nil, err
	}
	var discovery struct {
		Issuer join.Issuer `json:"issuer"`
		Keys   string      `json:"jwks_uri"`
	}
	if json.Unmarshal(document, &discovery) != nil || discovery.Issuer != issuer {
		return nil, fmt.Errorf("its discovery document names the issuer %.200q", discovery.Issuer)
	}
	if document, err = v.get(ctx, discovery.Keys); err != nil {
		return nil, err
	}
	return parseKeys(document)
}

var errNotHTTPS = errors.New("it leads to a URL that is not https://")

func onlyHTTPS(next *http.Request, via []*http.Request) error {
	if next.URL.Scheme != "https" {
		return errNotHTTPS
	}
	if len(via) > maxRedirects {
		return http.ErrUseLastResponse
	}
	return nil
}

func (v *Verifier) get(ctx context.Context, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil || request.URL.Scheme != "https" {
		return nil, errNotHTTPS
	}
	client := http.Client{Transport: v.Transport, CheckRedirect: onlyHTTPS}
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%.200q answers with status %d", url, response.StatusCode)
	}
	return io.ReadAll(http.MaxBytesReader(nil, response.Body, maxDocument))
}
