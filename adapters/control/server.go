package control

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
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

// Service is a Scout that also takes a profile, asks the Hub, and keeps its directory.
type Service interface {
	RotateAs(ctx context.Context, store ports.KeyStore, profile identity.Profile) error
	CheckAdmission(ctx context.Context) error
	// DirHeld delivers every few seconds while the directory at the path is this process's. Only then is a socket
	// that has gone made again.
	DirHeld() <-chan struct{}
}

// Serve answers until stop is called. The caller holds the directory's lock. A socket that
// cannot be made, as on a full disk, is logged and tried again, and does not stop Scout.
func Serve(dir string, scout Scout) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	s := &server{dir: dir, scout: scout}
	s.renew(ctx)
	s.work.Go(func() {
		var held <-chan struct{}
		var retry <-chan time.Time
		if service, ok := scout.(Service); ok {
			held = service.DirHeld()
		} else {
			retry = time.Tick(retryPause)
		}
		for ctx.Err() == nil {
			select {
			case <-held:
				s.renew(ctx)
			case <-retry:
				s.renew(ctx)
			case <-ctx.Done():
			}
		}
		if s.inPlace() {
			_ = os.Remove(filepath.Join(dir, socketName))
		}
		s.close()
	})
	return func() {
		cancel()
		s.work.Wait()
	}
}

type server struct {
	dir   string
	scout Scout
	work  sync.WaitGroup

	listener net.Listener
	socket   fs.FileInfo
	broken   atomic.Bool // the listener has stopped accepting
	logged   bool
}

// inPlace reports whether the socket in the directory is this server's.
func (s *server) inPlace() bool {
	found, err := os.Lstat(filepath.Join(s.dir, socketName))
	return s.listener != nil && err == nil && os.SameFile(found, s.socket)
}

func (s *server) close() {
	if s.listener != nil {
		_ = s.listener.Close()
		s.listener = nil
	}
}

// renew makes the socket, unless it is in place and works.
func (s *server) renew(ctx context.Context) {
	if broken := s.broken.Swap(false); s.inPlace() && !broken {
		return
	}
	s.close()
	listener, err := listen(s.dir)
	if err != nil && !s.logged {
		slog.Warn("other commands cannot reach this process", "error", err, "hint", fault.HintOf(err))
	}
	if s.logged = err != nil; err != nil {
		return
	}
	s.listener = listener
	s.socket, _ = os.Lstat(filepath.Join(s.dir, socketName)) // if it has gone already, it is made again
	s.work.Go(func() {
		if err := accept(ctx, listener, s.scout, &s.work); !errors.Is(err, net.ErrClosed) {
			slog.Warn("other commands cannot reach this process", "error", err)
			s.broken.Store(true)
		}
	})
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

	stopShowing := func() {}
	if asked.Verb == rotate {
		asked.Timeout, stopShowing = cmp.Or(asked.Timeout, rotateTimeout), showAlive(conn)
	}
	var answer reply
	if d, ok := scout.(Doctor); ok && asked.Verb == doctor {
		answer.Diagnosis = d.Diagnose(ctx, asked.Hub)
	} else if err := perform(ctx, asked, scout); err != nil {
		answer = reply{Error: err.Error(), Kind: fault.KindOf(err), Hint: fault.HintOf(err)}
	}
	answer.Status = scout.Status()
	_, answer.ReadsProfile = scout.(Service)
	stopShowing()
	_ = conn.SetWriteDeadline(time.Now().Add(requestTimeout))
	_ = json.NewEncoder(conn).Encode(answer) // a caller that left cannot be told
}

func perform(ctx context.Context, asked request, scout Scout) error {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(asked.Timeout, defaultTimeout))
	defer cancel()
	if service, ok := scout.(Service); ok {
		switch asked.Verb {
		case rotate:
			return service.RotateAs(ctx, asked.KeyStore, asked.Profile)
		case admission:
			return service.CheckAdmission(ctx)
		}
	}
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
