package workloadapi

import (
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"
	"unsafe"

	pb "github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	spiffe "github.com/spiffe/go-spiffe/v2/workloadapi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/workloadtest"
)

// TestMain is also a caller: it connects the socket that it inherits, and lives until its input ends.
func TestMain(m *testing.M) {
	if path := os.Getenv("TEST_CONNECT_TO"); path != "" {
		rig.Check(unix.Connect(3, &unix.SockaddrUnix{Name: path}))
		os.Stdout.Close()
		rig.Must(io.ReadAll(os.Stdin))
		syscall.Exit(0) // os.Exit would pause for the race detector
	}
	m.Run()
}

var anyone = workload.Callers{Any: true}

type fixture struct {
	*workloadtest.Source
	t      testing.TB
	ctx    context.Context
	path   string
	server *Server
	stop   func()
}

type options struct {
	bus     string
	limits  limits
	prepare func(*Server)
}

// serve has a bus that does not exist, unless it is given one.
func serve(t testing.TB, o options) *fixture {
	dir := rig.ShortTempDir(t)
	rig.OK(t, os.Chmod(dir, 0o755))
	if o.bus == "" {
		o.bus = "unix:path=" + filepath.Join(dir, "no-bus")
	}
	if o.limits == (limits{}) {
		o.limits = defaultLimits()
	}
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	t.Cleanup(cancel)
	f := &fixture{Source: workloadtest.NewSource(t), t: t, path: filepath.Join(dir, "workload.sock")}
	f.ctx = metadata.AppendToOutgoingContext(ctx, "workload.spiffe.io", "true")
	f.server = rig.Must(listen(f.path, f.Source, o.bus, o.limits))
	if o.prepare != nil {
		o.prepare(f.server)
	}
	serving, stop := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- f.server.Serve(serving) }()
	f.stop = sync.OnceFunc(func() { stop(); rig.OK(t, <-done) })
	t.Cleanup(f.stop)
	return f
}

// spiffe is go-spiffe's client.
func (f *fixture) spiffe() *spiffe.Client {
	client := rig.Must(spiffe.New(f.ctx, spiffe.WithAddr("unix://"+f.path)))
	f.t.Cleanup(func() { client.Close() })
	return client
}

// peer is go-spiffe's generated client, which shows each message and code as it is.
type peer struct {
	pb.SpiffeWorkloadAPIClient
	*fixture
	conn *grpc.ClientConn
}

func (f *fixture) over(dial func() (net.Conn, error)) peer {
	conn := rig.Must(grpc.NewClient("passthrough:///scout", grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return dial() })))
	f.t.Cleanup(func() { conn.Close() })
	return peer{pb.NewSpiffeWorkloadAPIClient(conn), f, conn}
}

func (f *fixture) dial() (net.Conn, error) { return net.Dial("unix", f.path) }
func (f *fixture) self() peer              { return f.over(f.dial) }

func (f *fixture) as(uid, gid uint32, groups ...uint32) peer {
	needRoot(f.t)
	return f.over(func() (conn net.Conn, err error) {
		asUser(uid, gid, groups, func() { conn, err = f.dial() })
		return conn, err
	})
}

func needRoot(t testing.TB) {
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
}

// asUser changes the credentials of one thread for a while.
func asUser(uid, gid uint32, groups []uint32, do func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	become := func(uid, gid uint32, groups []uint32) {
		_, _, regained := unix.RawSyscall(unix.SYS_SETRESUID, 0, 0, 0)
		_, _, grouped := unix.RawSyscall(unix.SYS_SETGROUPS, uintptr(len(groups)), uintptr(unsafe.Pointer(unsafe.SliceData(groups))), 0)
		_, _, setGID := unix.RawSyscall(unix.SYS_SETRESGID, 0, uintptr(gid), 0)
		_, _, setUID := unix.RawSyscall(unix.SYS_SETRESUID, 0, uintptr(uid), 0)
		if regained|grouped|setGID|setUID != 0 {
			panic("cannot change the thread's credentials")
		}
	}
	become(uid, gid, groups)
	defer become(0, 0, nil)
	do()
}

// process has another process connect a socket, of which the test keeps a copy as that process's child would.
func (f *fixture) process(uid uint32) (p peer, pid int, exit func()) {
	needRoot(f.t)
	socket := os.NewFile(uintptr(rig.Must(unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))), "socket")
	defer socket.Close()
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.ExtraFiles, cmd.Stderr = []string{"TEST_CONNECT_TO=" + f.path}, []*os.File{socket}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uid, Gid: uid}}
	input, output := rig.Must(cmd.StdinPipe()), rig.Must(cmd.StdoutPipe())
	rig.OK(f.t, cmd.Start())
	exit = sync.OnceFunc(func() { input.Close(); rig.OK(f.t, cmd.Wait()) })
	f.t.Cleanup(exit)
	rig.Must(io.ReadAll(output))
	conn := rig.Must(net.FileConn(socket))
	return f.over(func() (net.Conn, error) { return conn, nil }), cmd.Process.Pid, exit
}

type svidStream = grpc.ServerStreamingClient[pb.X509SVIDResponse]

func (p peer) watch() svidStream {
	p.t.Helper()
	stream, err := p.FetchX509SVID(p.ctx, &pb.X509SVIDRequest{})
	rig.OK(p.t, err)
	return stream
}

// wantNext checks the names in a stream's next message.
func wantNext(t testing.TB, stream svidStream, names ...string) *pb.X509SVIDResponse {
	t.Helper()
	response, err := stream.Recv()
	var got []string
	for _, svid := range response.GetSvids() {
		got = append(got, svid.Hint)
	}
	if err != nil || !slices.Equal(got, names) {
		t.Fatalf("got %q (%v), want %q", got, err, names)
	}
	return response
}

func first[M any](stream grpc.ServerStreamingClient[M], err error) error {
	if err == nil {
		_, err = stream.Recv()
	}
	return err
}

func errOf[M any](_ M, err error) error { return err }

func wantCode(t testing.TB, what string, err error, code codes.Code) {
	t.Helper()
	if status.Code(err) != code {
		t.Errorf("%s: got %v, want %s", what, err, code)
	}
}

// wantFromAll calls the five methods with valid requests.
func (p peer) wantFromAll(ctx context.Context, code codes.Code) {
	p.t.Helper()
	for method, err := range map[string]error{
		"FetchX509SVID":    first(p.FetchX509SVID(ctx, &pb.X509SVIDRequest{})),
		"FetchX509Bundles": first(p.FetchX509Bundles(ctx, &pb.X509BundlesRequest{})),
		"FetchJWTBundles":  first(p.FetchJWTBundles(ctx, &pb.JWTBundlesRequest{})),
		"FetchJWTSVID":     errOf(p.FetchJWTSVID(ctx, &pb.JWTSVIDRequest{Audience: []string{"db"}})),
		"ValidateJWTSVID":  errOf(p.ValidateJWTSVID(ctx, &pb.ValidateJWTSVIDRequest{Audience: "db", Svid: signed(validClaims())})),
	} {
		wantCode(p.t, method, err, code)
	}
}
