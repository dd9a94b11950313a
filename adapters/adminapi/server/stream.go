package server

import (
	"context"
	"encoding/json"
	"io"
	"iter"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/periodic"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
)

const (
	flushInterval = 100 * time.Millisecond
	// maxStatusDelay is how long the status is held back in case the request is refused.
	maxStatusDelay = 20 * time.Second
	// writeTimeout is how long a client may leave the reply unread.
	writeTimeout = time.Minute
	// sessionInterval is how often a long reply asks the database whether its session has ended.
	sessionInterval = 500 * time.Millisecond

	ndjson = "application/x-ndjson"
)

// stream adds a route that answers with a sequence. An error before its first item is an
// ordinary refusal, and a later one cuts the reply off.
func stream[In, Item any](t *table, at wire.Stream[In, Item], handle func(context.Context, caller, In) iter.Seq2[Item, error]) {
	add(t, wire.Endpoint(at), func(w http.ResponseWriter, r *http.Request, who caller, in In) error {
		return t.streamReply(w, r, who, ndjson, func(ctx context.Context, out io.Writer) error {
			lines := json.NewEncoder(out)
			for item, err := range handle(ctx, who, in) {
				if err == nil {
					err = lines.Encode(item)
				}
				if err != nil {
					return err
				}
			}
			return ctx.Err() // a sequence may just stop when it is cancelled
		})
	})
}

// failed is the sequence of a stream that is refused.
func failed[Item any](err error) iter.Seq2[Item, error] {
	return func(yield func(Item, error) bool) {
		var none Item
		yield(none, err)
	}
}

// download adds a route that answers with bytes. It fails as stream does.
func download[In any](t *table, at wire.Download[In], handle func(context.Context, caller, In, io.Writer) error) {
	add(t, wire.Endpoint(at), func(w http.ResponseWriter, r *http.Request, who caller, in In) error {
		return t.streamReply(w, r, who, "application/octet-stream", func(ctx context.Context, out io.Writer) error {
			return handle(ctx, who, in, out)
		})
	})
}

// streamReply sends what produce writes, for as long as the caller's login stays valid.
func (t *table) streamReply(w http.ResponseWriter, r *http.Request, who caller, media string, produce func(context.Context, io.Writer) error) error {
	ctx, stop := context.WithCancelCause(r.Context())
	out := &streamWriter{ctx: ctx, w: w, control: http.NewResponseController(w), media: media, opened: time.Now()}
	var flusher sync.WaitGroup
	flusher.Go(func() {
		periodic.Every(ctx, flushInterval, func() {
			if !t.auth.Holds(who.Login) {
				stop(auth.ErrLoginEnded)
			}
			out.flush()
		})
	})
	flusher.Go(func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-time.After(sessionInterval):
			}
			if t.auth.SessionEnded(ctx, who) {
				stop(account.ErrSessionEnded)
			}
		}
	})
	err := func() error {
		defer flusher.Wait()
		defer stop(nil)
		err := produce(ctx, out)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	}()
	if err == nil {
		out.begin()
	} else if out.begun {
		if r.Context().Err() == nil {
			slog.Error("reply cut off", "path", r.URL.Path, "from", r.RemoteAddr, "error", err, "hint", fault.HintOf(err))
		}
		out.flush()
		panic(http.ErrAbortHandler)
	}
	return err
}

// streamWriter is a reply that one goroutine writes and another flushes.
type streamWriter struct {
	ctx     context.Context
	w       http.ResponseWriter
	control *http.ResponseController
	media   string
	opened  time.Time

	mu    sync.Mutex
	begun bool
}

func (s *streamWriter) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ctx.Err(); err != nil {
		return 0, err
	}
	s.begin()
	return s.w.Write(p)
}

func (s *streamWriter) flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.begun || time.Since(s.opened) > maxStatusDelay {
		s.begin()
		_ = s.control.Flush() // the next write fails too
	}
}

// begin sends the status if it has not been sent, and extends the write deadline.
func (s *streamWriter) begin() {
	_ = s.control.SetWriteDeadline(time.Now().Add(writeTimeout))
	if !s.begun {
		s.begun = true
		header := s.w.Header()
		header.Set("Content-Type", s.media)
		header.Set("Cache-Control", "no-store")
		header.Set("X-Content-Type-Options", "nosniff")
		s.w.WriteHeader(http.StatusOK)
	}
}
