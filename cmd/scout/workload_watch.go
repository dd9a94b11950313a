package main

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"cyphers.example/scout/adapters/workloadapi/client"
	"cyphers.example/scout/cmd/internal/systemd"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
)

const (
	// watchPause is short, since asking a local socket costs little.
	watchPause      = time.Second
	maxInstallPause = time.Minute
	// repairInterval is how often the files are compared with what they should hold.
	repairInterval = 10 * time.Second
)

// filesWatch is `workload files --watch`.
type filesWatch struct {
	workloadFiles
	// holding is set while this process has files in the directory.
	holding bool
	// started is set by the first write. Before it, an error that waiting cannot cure ends the command.
	started bool
	ready   func()
	warning string
}

func (w *filesWatch) run(ctx context.Context) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	w.ready = sync.OnceFunc(func() { background.Go(func() { systemd.Run(ctx, func() bool { return true }) }) })
	for {
		err := w.follow(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if !w.started && fault.KindOf(err) != fault.Unreachable {
			return err
		}
		w.warn(err)
		select {
		case <-time.After(watchPause):
		case <-ctx.Done():
			return nil
		}
	}
}

// warn logs each cause once in a row.
func (w *filesWatch) warn(err error) {
	if err == nil {
		w.warning = ""
	} else if err.Error() != w.warning {
		w.warning = err.Error()
		slog.Warn(w.warning, "hint", fault.HintOf(err))
	}
}

// choose deletes only files that it wrote, and only when Scout is sure that the identity is gone.
func (w *filesWatch) choose(ctx context.Context) (client.Identity, error) {
	id, err := w.identity(ctx)
	if fault.KindOf(err) == fault.Denied && w.holding {
		// No reload follows, since that could stop a server that has other work.
		if err := w.dir.Erase(); err != nil {
			return id, err
		}
		slog.Warn("the identity was withdrawn, so its files are deleted", "workload", w.name, "dir", w.dir.Path)
		w.holding = false
	}
	return id, err
}

// follow keeps the files current for as long as one stream lasts.
func (w *filesWatch) follow(ctx context.Context) error {
	id, err := w.choose(ctx)
	if err != nil {
		return err
	}
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	certificates, tokens := make(chan client.Certificate, 1), make(chan tokenResult, 1)
	background.Go(func() {
		stop(w.scout.WatchCertificate(ctx, id, func(c client.Certificate) bool { replace(certificates, c); return true }))
	})
	// Tokens come by themselves, so that a Hub that hangs holds up no certificate.
	var token tokenResult
	if len(w.audience) > 0 {
		background.Go(func() { w.watchToken(ctx, id, tokens) })
		// The first files should have their token, so that a service that starts on them finds it.
		if !w.started {
			select {
			case token = <-tokens:
			case <-ctx.Done():
			}
		}
	}
	if fault.KindOf(token.err) == fault.Usage {
		return token.err
	}
	tokenErr := token.err

	var certificate client.Certificate
	var retry <-chan time.Time
	for pause := watchPause; ; {
		select {
		case certificate = <-certificates:
		case next := <-tokens:
			if tokenErr = next.err; tokenErr != nil {
				w.warn(tokenErr)
				continue
			}
			same := next.token == token.token
			if token = next; same || certificate.Chain == nil {
				continue
			}
		case <-retry:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		err := w.install(ctx, id, certificate, token.token)
		switch {
		case err == nil:
			retry, pause = time.After(repairInterval), watchPause
		case !w.started:
			return err
		default:
			retry, pause = time.After(pause), min(2*pause, maxInstallPause)
		}
		w.warn(cmp.Or(err, tokenErr))
	}
}

func (w *filesWatch) install(ctx context.Context, id client.Identity, c client.Certificate, token workload.Token) error {
	if err := w.write(id, c, token); err != nil {
		return err
	}
	if !w.holding {
		slog.Info("the files are written, and kept current", "spiffe_id", id.ID, "dir", w.dir.Path)
	}
	// The name stays, or a withdrawal would hand the service whatever other identity its user has.
	w.name, w.holding, w.started = id.Name, true, true
	// This comes first, since the command may reload a service that waits for this one.
	w.ready()
	return w.dir.RunReload(ctx)
}

type tokenResult struct {
	token workload.Token
	err   error
}

// watchToken asks again when a quarter of what is left of a token has passed. Scout answers
// from its cache for the first half of the token's life.
func (w *filesWatch) watchToken(ctx context.Context, id client.Identity, results chan tokenResult) {
	for failurePause := watchPause; ; {
		token, err := w.token(ctx, id)
		replace(results, tokenResult{token, err})
		pause := failurePause
		if err == nil {
			pause, failurePause = max(time.Until(claimsOf(token).Expiry.Time())/4, watchPause), watchPause
		} else {
			failurePause = min(2*failurePause, maxInstallPause/2)
		}
		select {
		case <-time.After(min(pause, maxInstallPause)):
		case <-ctx.Done():
			return
		}
	}
}

// replace puts a value in a channel of one place, instead of any that is still there. It needs a single sender.
func replace[T any](latest chan T, value T) {
	select {
	case <-latest:
	default:
	}
	latest <- value
}
