package dial

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync/atomic"

	"cyphers.example/scout/domain/fault"
)

// HTTP sends requests that are safe to repeat to whichever Hub answers them, and follows no redirect.
// It stays with a Hub for as long as that one answers.
type HTTP struct {
	Plan
	// TLS is nil for plain HTTP.
	TLS *tls.Config
	// Explain classifies the error of a request that got no reply.
	Explain func(error) error

	last atomic.Pointer[Attempt]
}

// Close ends the connection that is kept for the next request.
func (h *HTTP) Close() { h.last.Swap(nil).close() }

// Fetch is Try for a request, whose body must be nil or have GetBody. An error from decode counts as that Hub's failure.
func Fetch[T any](h *HTTP, request *http.Request, decode func(*http.Response) (T, error)) (T, error) {
	result := h.fetch(request, func(response *http.Response) (any, error) { return decode(response) })
	value, _ := result.value.(T) // nil if no reply was decoded
	return value, result.err
}

func (h *HTTP) fetch(request *http.Request, decode func(*http.Response) (any, error)) outcome {
	port := cmp.Or(request.URL.Port(), defaultPorts[request.URL.Scheme])
	s := newSearch(net.JoinHostPort(request.URL.Hostname(), port), h.Plan)
	s.resume = h.last.Swap(nil)
	result := try(request.Context(), s, func(ctx context.Context, a *Attempt) (any, error) {
		ctx, stop := a.Watch(ctx, StallTimeout, StallTimeout)
		defer stop()
		response, err := a.send(h.TLS, request.Clone(ctx))
		if err != nil {
			return nil, h.Explain(err)
		}
		defer response.Body.Close()
		value, err := decode(response)
		if errors.Is(err, context.DeadlineExceeded) {
			err = fault.Unreachable.Errorf("the reply from %s stalled, or came at under %d bytes a second", s.addr, minRate).Hint("check the network on the way")
		}
		return value, err
	})
	h.last.Swap(result.attempt).close()
	return result
}

func (a *Attempt) send(config *tls.Config, request *http.Request) (*http.Response, error) {
	if a.transport == nil {
		a.transport = newTransport(config, func(ctx context.Context, _, _ string) (net.Conn, error) { return a.Connect(ctx) })
		if a.route.forward {
			plain := *a.route.proxy
			plain.Scheme = "http" // Connect has made any TLS to the proxy
			a.transport.Proxy = http.ProxyURL(&plain)
		}
	}
	if request.GetBody != nil {
		request.Body, _ = request.GetBody() // bytes in memory always open
	}
	return roundTrip(a.transport, request)
}

func (a *Attempt) close() {
	if a != nil && a.transport != nil {
		a.transport.CloseIdleConnections()
	}
}
