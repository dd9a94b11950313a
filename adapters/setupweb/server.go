// Package setupweb serves the page on which a new Hub is set up. A private key may be
// uploaded to it, so it answers only on loopback, to whoever has the code that the Hub printed.
package setupweb

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
)

// ParseAddr reads the address to listen on, and refuses any that is not loopback.
func ParseAddr(text string) (netip.AddrPort, error) {
	addr, ok := localweb.ParseAddr(text)
	if !ok {
		return netip.AddrPort{}, errNotLoopback
	}
	return addr, nil
}

var errNotLoopback = fault.Usage.Errorf("the setup page listens only on a loopback address and port, since a private key may be uploaded to it").
	Hint("use 127.0.0.1:7445, and reach it from elsewhere with `ssh -L 7445:127.0.0.1:7445 HOST`; in a container use --generate")

// Page is the setup page.
type Page struct {
	// Given is what config has decided, which the page does not ask for.
	Given setup.Choice
	// These are set if config gives them.
	HasUsers, HasClusterSecret bool
	// NeedsClusterSecret is set if the Hub cannot start unless the page is given one.
	NeedsClusterSecret bool

	// CheckPorts and CheckCA are optional. Their errors are shown with the form's own, and Found is then not called.
	CheckPorts func() []error
	CheckCA    func(context.Context, setup.Choice) ca.SupplyErrors

	Found func(context.Context, setup.Choice) (setup.Outcome, error)
	// Steps is called only after Session.Started or Session.Close.
	Steps func(setup.Outcome) []Step
	// ResultTime is how long the port stays open after Session.Started.
	ResultTime time.Duration
}

// Step is something to do once the Hub is set up, with a line to copy.
type Step struct{ ID, Title, Help, Line string }

// Session is one run of the page, with its setup code.
type Session struct {
	page Page
	code string

	stop     func()
	stopped  chan struct{}
	serveErr error // set before stopped is closed

	mu    sync.Mutex // one submission at a time
	last  *form      // the last try, while there is no deployment
	made  *deployment
	ended bool          // Wait has returned, so no more is set up
	done  chan struct{} // closed when made is set

	settle   sync.Once
	settled  chan struct{} // closed when the Hub has started, or has failed to
	startErr error
	closesAt time.Time
}

// Open announces the page's URL and serves it in the background. The caller waits for a deployment, starts the Hub,
// calls Started if that worked, and in the end calls Close.
func (p Page) Open(ctx context.Context, addr netip.AddrPort, announce func(url string) error) (*Session, error) {
	if !addr.Addr().IsLoopback() {
		return nil, errNotLoopback
	}
	listener, err := net.Listen("tcp", addr.String())
	if err != nil {
		return nil, fault.LocalState.Errorf("cannot serve the setup page: %w", err).Hint("choose another port with --setup-addr")
	}
	s := &Session{page: p, code: rand.Text(), stopped: make(chan struct{}), done: make(chan struct{}), settled: make(chan struct{})}
	if err := announce("http://" + listener.Addr().String() + s.address()); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	var serving context.Context
	serving, s.stop = context.WithCancel(ctx)
	// The page reads each body itself, so that it can name the field that is too large.
	server := listen.Server{Handler: http.HandlerFunc(s.route), ReadsOwnBody: func(*http.Request) bool { return true }}
	go func() {
		defer close(s.stopped)
		s.serveErr = errors.Join(server.ServePlain(serving, listener), ctx.Err())
	}()
	return s, nil
}

func (s *Session) address() string { return "/?code=" + s.code }

// Wait returns once the Hub is set up, or the context of Open has ended.
func (s *Session) Wait() (setup.Outcome, error) {
	select {
	case <-s.done:
	case <-s.stopped:
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = true; s.made == nil {
		return setup.Outcome{}, s.serveErr
	}
	return s.made.Outcome, nil
}

// Started says that the Hub serves. The page shows its result from now on, and closes its port after ResultTime.
func (s *Session) Started() {
	s.settle.Do(func() {
		s.closesAt = time.Now().Add(s.page.ResultTime)
		time.AfterFunc(s.page.ResultTime, s.stop)
		close(s.settled)
	})
}

// Close answers the requests in progress, and closes the port. Before Started, it shows them the cause for which the
// Hub does not serve. That is nil if the Hub was told to stop.
func (s *Session) Close(cause error) {
	s.settle.Do(func() {
		if s.startErr = cause; cause == nil {
			s.startErr = errors.New("it was told to stop")
		}
		close(s.settled)
	})
	s.stop()
	<-s.stopped
}
