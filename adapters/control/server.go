package control

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

const (
	requestTimeout = 10 * time.Second
	retryPause     = 10 * time.Second
)

// Scout is what the socket gives access to.
type Scout interface {
	Status() agent.Status
	Rotate(ctx context.Context, store ports.KeyStore) error
	Report(ctx context.Context, kind identity.ReportKind, body []byte) error
}

// Doctor is a Scout that can also diagnose itself.
type Doctor interface {
	Diagnose(ctx context.Context, hub Hub) message.Diagnosis
}

// Serve answers until stop is called. The caller holds the directory's lock. A socket that
// cannot be made, as on a full disk, is logged and tried again, and does not stop Scout.
func Serve(dir string, scout Scout) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var work sync.WaitGroup
	listener, err := listen(dir)
	work.Go(func() {
		for {
			if err == nil {
				err = accept(ctx, listener, scout, &work)
			}
			if ctx.Err() != nil {
				_ = os.Remove(filepath.Join(dir, socketName))
				return
			}
			slog.Warn("other commands cannot reach this process", "error", err, "hint", fault.HintOf(err))
			select {
			case <-time.After(retryPause):
				listener, err = listen(dir)
			case <-ctx.Done():
			}
		}
	})
	return func() {
		cancel()
		work.Wait()
	}
}

func listen(dir string) (net.Listener, error) {
	path := filepath.Join(dir, socketName)
	_ = os.Remove(path) // left by a Scout that was killed
	listener, err := atSocket(dir, func(short string) (*net.UnixListener, error) {
		return net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: short})
	})
	if err != nil {
		return nil, durable.Explain("listen on", path, err)
	}
	listener.SetUnlinkOnClose(false) // the short name is stale by then
	if err := durable.InheritOwnerAt(path); err != nil {
		_ = listener.Close()
		return nil, err
	}
	return listener, nil
}

func accept(ctx context.Context, listener net.Listener, scout Scout, work *sync.WaitGroup) error {
	defer listener.Close()
	defer context.AfterFunc(ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		work.Go(func() { serveConn(ctx, conn, scout, work) })
	}
}

func serveConn(ctx context.Context, conn net.Conn, scout Scout, work *sync.WaitGroup) {
	defer conn.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	_ = conn.SetReadDeadline(time.Now().Add(requestTimeout))
	defer context.AfterFunc(ctx, func() { _ = conn.SetReadDeadline(time.Now()) })()
	var asked request
	if json.NewDecoder(io.LimitReader(conn, maxMessage)).Decode(&asked) != nil {
		return
	}
	_ = conn.SetReadDeadline(time.Time{})
	work.Go(func() { // a caller that hangs up no longer wants the work done
		_, _ = io.Copy(io.Discard, conn)
		cancel()
	})

	var answer reply
	if d, ok := scout.(Doctor); ok && asked.Verb == doctor {
		answer.Diagnosis = d.Diagnose(ctx, asked.Hub)
	} else if err := perform(ctx, asked, scout); err != nil {
		answer = reply{Error: err.Error(), Kind: fault.KindOf(err), Hint: fault.HintOf(err)}
	}
	answer.Status = scout.Status()
	_ = conn.SetWriteDeadline(time.Now().Add(requestTimeout))
	_ = json.NewEncoder(conn).Encode(answer) // a caller that left cannot be told
}

func perform(ctx context.Context, asked request, scout Scout) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(asked.Timeout, defaultTimeout))
	defer cancel()
	switch asked.Verb {
	case status:
		return nil
	case rotate:
		return scout.Rotate(ctx, asked.KeyStore)
	case report:
		return scout.Report(ctx, asked.Kind, asked.Body)
	}
	return fault.Usage.Errorf("the running Scout does not know the request %.40q", asked.Verb).
		Hint("restart it, so that it is the same release as this program")
}
