// Package workloadapi serves the SPIFFE Workload API on a Unix socket, to every user of the host.
package workloadapi

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"cyphers.example/scout/adapters/workloadapi/internal/caller"
	"cyphers.example/scout/adapters/workloadapi/internal/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// Server is a socket that is open.
type Server struct {
	source   ports.WorkloadSource
	listener *listener
	tokens   *tokenBudget
	methods  *http.ServeMux
	encoded  atomic.Pointer[state]
	stopping chan struct{}
	// file is the socket as it was made.
	file fs.FileInfo
}

// fileCheckInterval is how often the socket's file is looked for.
const fileCheckInterval = 5 * time.Second

// Listen opens the socket. Callers wait there until Serve is called, which also closes it.
func Listen(path string, source ports.WorkloadSource) (*Server, error) {
	bus := cmp.Or(os.Getenv("DBUS_SYSTEM_BUS_ADDRESS"), "unix:path=/run/dbus/system_bus_socket")
	return listen(path, source, bus, defaultLimits())
}

func listen(path string, source ports.WorkloadSource, bus string, limits limits) (*Server, error) {
	socket, err := bind(path)
	if err != nil {
		return nil, fault.LocalState.Errorf("cannot open the workload socket: %w", err).
			Hint("check that Scout's user may write to %s and that nothing else has the name, or change --workload-socket; Scout keeps trying", filepath.Dir(path))
	}
	s := &Server{
		source: source, listener: newListener(socket, caller.NewHost(bus), limits), tokens: newTokenBudget(limits),
		methods: http.NewServeMux(), stopping: make(chan struct{}),
	}
	s.file, _ = os.Lstat(path) // if it is already gone, Serve finds that out
	options := connect.WithHandlerOptions(connect.WithReadMaxBytes(maxRequest), connect.WithCompression("gzip", nil, nil))
	s.methods.Handle(wire.FetchX509SVID, connect.NewServerStreamHandlerSimple(wire.FetchX509SVID, streamOf(s, view.x509SVIDs), options))
	s.methods.Handle(wire.FetchX509Bundles, connect.NewServerStreamHandlerSimple(wire.FetchX509Bundles, streamOf(s, view.x509Bundles), options))
	s.methods.Handle(wire.FetchJWTBundles, connect.NewServerStreamHandlerSimple(wire.FetchJWTBundles, streamOf(s, view.jwtBundles), options))
	s.methods.Handle(wire.FetchJWTSVID, connect.NewUnaryHandlerSimple(wire.FetchJWTSVID, s.fetchJWTSVID, options))
	s.methods.Handle(wire.ValidateJWTSVID, connect.NewUnaryHandlerSimple(wire.ValidateJWTSVID, s.validateJWTSVID, options))
	s.methods.Handle(wire.Describe, connect.NewUnaryHandlerSimple(wire.Describe, s.describe, options))
	s.methods.Handle("/", refusal(connect.CodeUnimplemented, "Scout has no such method"))
	return s, nil
}

// bind opens the socket to all users, whatever the umask. It replaces only a socket on which nothing listens.
func bind(path string) (*net.UnixListener, error) {
	if dir := filepath.Dir(path); os.Mkdir(dir, 0o755) == nil {
		if err := os.Chmod(dir, 0o755); err != nil {
			return nil, err
		}
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", path); err == nil {
			conn.Close()
		} else if errors.Is(err, syscall.ECONNREFUSED) {
			_ = os.Remove(path) // if it stays, listening fails
		}
	}
	socket, err := net.ListenUnix("unix", &net.UnixAddr{Name: path, Net: "unix"})
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o666); err != nil {
		socket.Close()
		return nil, err
	}
	return socket, nil
}

type connKey struct{}

func connOf(ctx context.Context) *conn { return ctx.Value(connKey{}).(*conn) }

// Serve answers callers until ctx ends, and then returns nil.
func (s *Server) Serve(ctx context.Context) error {
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	server := &http.Server{
		Handler: http.HandlerFunc(s.handle), Protocols: &protocols,
		ConnContext:       func(ctx context.Context, c net.Conn) context.Context { return context.WithValue(ctx, connKey{}, c) },
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: maxHeaders,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxConnStreams, MaxReadFrameSize: 16 << 10, WriteByteTimeout: time.Minute,
			MaxReceiveBufferPerConnection: 64 << 10, MaxReceiveBufferPerStream: 64 << 10,
		},
		// Any user can cause these errors, and must not fill the log with them.
		ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	defer server.Close()
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(s.listener) }()
	if err := s.awaitFailure(ctx, failed); err != nil {
		return fault.LocalState.Errorf("the workload socket failed: %w", err).Hint("Scout opens it again")
	}
	close(s.stopping)
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 200*time.Millisecond)
	defer cancel()
	_ = server.Shutdown(grace) // a client that is cut off also sees Unavailable
	if err := <-failed; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// awaitFailure returns nil when ctx ends. A socket whose file is gone reports no error, though nobody can connect.
func (s *Server) awaitFailure(ctx context.Context, failed <-chan error) error {
	for path := s.listener.Addr().String(); ; {
		select {
		case err := <-failed:
			return err
		case <-ctx.Done():
			return nil
		case <-time.After(fileCheckInterval):
		}
		if now, _ := os.Lstat(path); !os.SameFile(now, s.file) {
			s.listener.SetUnlinkOnClose(false) // the name may be another's now
			return fault.LocalState.Errorf("%s was deleted or replaced", path)
		}
	}
}

var (
	noHeader = refusal(connect.CodeInvalidArgument, "the request lacks the metadata workload.spiffe.io: true")
	// The standard's code for shedding load is Unavailable.
	tooManyRequests = refusal(connect.CodeUnavailable, "this user, or this host, has too many open requests")
)

func (s *Server) handle(w http.ResponseWriter, r *http.Request) {
	c := connOf(r.Context())
	switch {
	case !slices.Equal(r.Header.Values(wire.SecurityHeader), []string{"true"}):
		noHeader(w, r)
	case !s.listener.beginRequest(c):
		tooManyRequests(w, r)
	default:
		defer s.listener.endRequest(c)
		s.methods.ServeHTTP(w, r)
	}
}

func refusal(code connect.Code, message string) http.HandlerFunc {
	writer := connect.NewErrorWriter()
	return func(w http.ResponseWriter, r *http.Request) {
		_ = writer.Write(w, r, connect.NewError(code, errors.New(message))) // the caller may have gone
	}
}
