package auth

import (
	"context"
	"net/netip"

	"cyphers.example/scout/domain/account"
)

type proxiedKey struct{}

// WithProxied tells Login whether the client's address came through a load balancer. Such an address never counts
// as loopback.
func WithProxied(ctx context.Context, proxied bool) context.Context {
	return context.WithValue(ctx, proxiedKey{}, proxied)
}

// withoutProxiedAddress keeps a proxied address out of the decision, since a balancer's loopback may not be the Hub's.
func withoutProxiedAddress(ctx context.Context, attempt account.Attempt) account.Attempt {
	if proxied, _ := ctx.Value(proxiedKey{}).(bool); proxied {
		attempt.From = netip.Addr{}
	}
	return attempt
}
