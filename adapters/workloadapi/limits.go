package workloadapi

import (
	"errors"
	"maps"
	"sync"
	"syscall"
	"time"

	"golang.org/x/time/rate"

	"cyphers.example/scout/domain/workload"
)

const (
	maxRequest     = 16 << 10
	maxHeaders     = 8 << 10
	maxConnStreams = 128
	// reservedRequests are each user's, even when others have taken the total.
	reservedRequests = 4
)

// limits come in pairs: for each uid, and for the host.
type limits struct {
	userConns, conns       int
	userRequests, requests int
	// Only tokens that the Hub must sign count.
	userTokenRate, tokenRate   rate.Limit
	userTokenBurst, tokenBurst int
}

func defaultLimits() limits {
	l := limits{
		userConns: 256, conns: 1024, userRequests: 512, requests: 2048,
		// One request can need a token for each identity.
		userTokenRate: 1, userTokenBurst: workload.MaxIdentities, tokenRate: 5, tokenBurst: 4 * workload.MaxIdentities,
	}
	// A connection takes two descriptors, and half of all must be left for the host's own identity.
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) == nil {
		l.conns = int(min(uint64(l.conns), files.Cur/4))
	}
	return l
}

// tokenBudget bounds the tokens that users make Scout ask of the Hub. It outlives their connections.
type tokenBudget struct {
	limits limits
	mu     sync.Mutex
	host   *rate.Limiter
	users  map[uint32]*rate.Limiter
}

func newTokenBudget(l limits) *tokenBudget {
	return &tokenBudget{limits: l, host: rate.NewLimiter(l.tokenRate, l.tokenBurst), users: map[uint32]*rate.Limiter{}}
}

var errTooManyTokens = errors.New("this user, or this host, asks for new tokens too often")

// spend keeps half of the host's budget for users who have most of their own left.
func (b *tokenBudget) spend(uid uint32) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	left := func(l *rate.Limiter) float64 { return l.TokensAt(now) / float64(l.Burst()) }
	user := b.users[uid]
	if user == nil {
		maps.DeleteFunc(b.users, func(_ uint32, l *rate.Limiter) bool { return left(l) >= 1 })
		user = rate.NewLimiter(b.limits.userTokenRate, b.limits.userTokenBurst)
		b.users[uid] = user
	}
	if user.TokensAt(now) < 1 || b.host.TokensAt(now) < 1 {
		return errTooManyTokens
	}
	// A refusal here costs the user too, so that a loop stays out of the reserve.
	user.AllowN(now, 1)
	if left(b.host) <= 0.5 && left(user) < 0.75 {
		return errTooManyTokens
	}
	b.host.AllowN(now, 1)
	return nil
}
