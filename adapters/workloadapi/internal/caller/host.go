package caller

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os/user"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// resultLife is how long a name's number, or a failure, is remembered.
	resultLife = 5 * time.Second
	// nameTimeout bounds the wait for a directory service, such as LDAP.
	nameTimeout = 2 * time.Second
)

// Host answers what the socket cannot: the numbers of names, and the units of processes.
type Host struct {
	bus string
	// busSlow is set from when a caller has waited for systemd in vain, until systemd answers.
	busSlow atomic.Bool
	// busTurns bounds the connections to D-Bus. Each user has one at a time, and so cannot crowd out others.
	busTurns chan struct{}

	mu     sync.Mutex
	asking map[uint32]chan struct{}
	names  map[name]*lookup[uint32]
}

// NewHost takes the D-Bus address of the system bus.
func NewHost(bus string) *Host {
	return &Host{bus: bus, busTurns: make(chan struct{}, 32), asking: map[uint32]chan struct{}{}, names: map[name]*lookup[uint32]{}}
}

// lookup is a question that is answered in the background, so that callers can stop waiting for it.
type lookup[T any] struct {
	started time.Time
	done    chan struct{}

	// These are set when done is closed.
	ended time.Time
	value T
	err   error
}

func start[T any](ask func() (T, error)) *lookup[T] {
	l := &lookup[T]{started: time.Now(), done: make(chan struct{})}
	go func() {
		defer close(l.done)
		l.value, l.err = ask()
		l.ended = time.Now()
	}()
	return l
}

func (l *lookup[T]) finished() bool {
	select {
	case <-l.done:
		return true
	default:
		return false
	}
}

func (l *lookup[T]) stale() bool { return l.finished() && time.Since(l.ended) > resultLife }

// await waits until the lookup is as old as limit, and reports whether it has finished.
func (l *lookup[T]) await(ctx context.Context, limit time.Duration) bool {
	if !l.finished() {
		select {
		case <-l.done:
		case <-ctx.Done():
		case <-time.After(limit - time.Since(l.started)):
		}
	}
	return l.finished()
}

// name is a user's or a group's.
type name struct{ kind, text string }

const userKind, groupKind = "user", "group"

var errUnknownName = errors.New("unknown name")

// resolve takes digits as a number. Without cgo, it knows only /etc/passwd and /etc/group.
func (h *Host) resolve(ctx context.Context, n name) (uint32, error) {
	if number, err := strconv.ParseUint(n.text, 10, 32); err == nil {
		return uint32(number), nil
	}
	h.mu.Lock()
	l := h.names[n]
	if l == nil || l.stale() {
		maps.DeleteFunc(h.names, func(_ name, old *lookup[uint32]) bool { return old.stale() })
		l = start(n.number)
		h.names[n] = l
	}
	h.mu.Unlock()
	if !l.await(ctx, nameTimeout) {
		return 0, fmt.Errorf("no answer within %s", nameTimeout)
	}
	return l.value, l.err
}

func (n name) number() (uint32, error) {
	var id string
	if n.kind == userKind {
		found, err := user.Lookup(n.text)
		if err != nil {
			return 0, unknownIf[user.UnknownUserError](err)
		}
		id = found.Uid
	} else {
		found, err := user.LookupGroup(n.text)
		if err != nil {
			return 0, unknownIf[user.UnknownGroupError](err)
		}
		id = found.Gid
	}
	number, err := strconv.ParseUint(id, 10, 32)
	return uint32(number), err
}

func unknownIf[E error](err error) error {
	if _, unknown := errors.AsType[E](err); unknown {
		return errUnknownName
	}
	return err
}
