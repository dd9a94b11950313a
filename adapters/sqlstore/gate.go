package sqlstore

import (
	"context"
	"sync"
	"sync/atomic"
)

// gate fails calls at once while the database is known not to answer, those that already wait too.
// The zero value is open.
type gate struct {
	mu    sync.Mutex
	open  context.Context
	close context.CancelCauseFunc
	// succeeded counts the calls that got their answer.
	succeeded atomic.Int64
}

func (g *gate) current() (context.Context, context.CancelCauseFunc) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open == nil {
		g.open, g.close = context.WithCancelCause(context.Background())
	}
	return g.open, g.close
}

// set closes the gate with an error, or opens it with nil.
func (g *gate) set(err error) {
	open, closeWith := g.current()
	if err != nil && open.Err() == nil {
		closeWith(err)
	} else if open.Err() != nil {
		next, closeNext := context.WithCancelCause(context.Background())
		if err != nil {
			closeNext(err)
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		g.open, g.close = next, closeNext
	}
}

// pass runs one call, for no longer than the timeout.
func pass[T any](ctx context.Context, g *gate, call func(context.Context) (T, error)) (none T, err error) {
	open, _ := g.current()
	if open.Err() != nil {
		return none, context.Cause(open)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(open, cancel)()
	result, err := call(ctx)
	if err == nil {
		g.succeeded.Add(1)
	} else if open.Err() != nil {
		return none, context.Cause(open)
	}
	return result, err
}
