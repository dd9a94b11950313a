package workloadapi

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect"
	pb "github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"cyphers.example/scout/adapters/workloadapi/internal/wire"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
)

// open holds n silent connections.
func (f *fixture) open(uid uint32, n int) {
	needRoot(f.t)
	asUser(uid, uid, nil, func() {
		for n > 0 {
			conn, err := f.dial()
			if errors.Is(err, syscall.EAGAIN) { // the kernel's queue is full
				continue
			}
			rig.OK(f.t, err)
			f.t.Cleanup(func() { conn.Close() })
			n--
		}
	})
}

func (f *fixture) held() (conns, requests int) {
	l := f.server.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.conns), l.requests
}

// patient waits for room in the kernel's queue, as a client that retries would.
func (f *fixture) patient(uid uint32) peer {
	return f.over(func() (conn net.Conn, err error) {
		for err = syscall.EAGAIN; errors.Is(err, syscall.EAGAIN); {
			asUser(uid, uid, nil, func() { conn, err = f.dial() })
		}
		return conn, err
	})
}

func TestTenThousandConnectionsOfOneUserStarveNoOther(t *testing.T) {
	f := serve(t, options{})
	f.Give("shop", anyone)
	earlier := f.as(4001, 4001).watch()
	wantNext(t, earlier, "shop")
	f.open(4666, 10_000)
	wantNext(t, f.patient(4002).watch(), "shop")
	if conns, _ := f.held(); conns > defaultLimits().userConns+2 {
		t.Errorf("Scout holds %d connections", conns)
	}
	f.Give("till", anyone)
	wantNext(t, earlier, "shop", "till")
}

func TestAFullSocketMakesRoomAtTheExpenseOfStrangersAndThenOfTheGreedy(t *testing.T) {
	t.Parallel()
	small := defaultLimits()
	small.conns = 8
	f := serve(t, options{limits: small})
	f.Give("shop", workload.Callers{Group: "5001"})
	var streams []svidStream
	join := func(uid uint32) {
		streams = append(streams, f.as(uid, 5001).watch())
		wantNext(t, streams[len(streams)-1], "shop")
		if conns, _ := f.held(); conns > small.conns {
			t.Fatalf("Scout holds %d connections", conns)
		}
	}
	for range 3 {
		join(4001)
	}
	for uid := range uint32(50) {
		f.open(100_000+uid, 2)
	}
	for range 5 {
		join(4001)
	}
	wantCode(t, "one more of the greedy", first(f.as(4001, 5001).FetchX509SVID(f.ctx, &pb.X509SVIDRequest{})), codes.Unavailable)
	join(4002)

	f.Give("till", anyone)
	wantCode(t, "the oldest of the greedy", errOf(streams[0].Recv()), codes.Unavailable)
	for _, stream := range streams[1:] {
		wantNext(t, stream, "shop", "till")
	}
	f.stop()
	rig.Eventually(t, "every place to be given back", func() bool { conns, requests := f.held(); return conns+requests == 0 })
}

func TestStreamsAreBoundedForEachUserAndInAll(t *testing.T) {
	t.Parallel()
	small := defaultLimits()
	small.userRequests, small.requests = 10, 16
	f := serve(t, options{limits: small})
	f.Give("shop", anyone)
	for i, allowed := range []int{10, 6, reservedRequests} {
		uid := uint32(4001 + i)
		p := f.as(uid, uid)
		for range allowed {
			wantNext(t, p.watch(), "shop")
		}
		wantCode(t, "one more, on another connection", errOf(f.as(uid, uid).watch().Recv()), codes.Unavailable)
	}
}

func TestLargeRequestsAreRefused(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	f.Give("shop", anyone)
	large := strings.Repeat("x", maxRequest)
	wantCode(t, "a large message", errOf(f.self().FetchJWTSVID(f.ctx, &pb.JWTSVIDRequest{Audience: []string{large}})), codes.ResourceExhausted)
	if first(f.self().FetchX509SVID(metadata.AppendToOutgoingContext(f.ctx, "large", large), &pb.X509SVIDRequest{})) == nil {
		t.Error("large metadata was accepted")
	}
}

func TestAskingForTokensInALoopStarvesNeitherOthersNorTheHub(t *testing.T) {
	t.Parallel()
	small := defaultLimits()
	small.userTokenRate, small.tokenRate, small.userTokenBurst, small.tokenBurst = 1e-9, 1e-9, 8, 32
	f := serve(t, options{limits: small})
	f.Give("shop", anyone)
	ask := func(p peer, audience int) error {
		return errOf(p.FetchJWTSVID(f.ctx, &pb.JWTSVIDRequest{Audience: []string{strconv.Itoa(audience)}}))
	}
	loop := func(uid uint32) {
		for range 3 {
			p := f.as(uid, uid)
			for range 10 {
				_ = ask(p, int(time.Now().UnixNano()))
			}
			p.conn.Close()
		}
	}
	wantCode(t, "the first", ask(f.as(4001, 4001), 0), codes.OK)
	loop(4001)
	if f.Signed() != small.userTokenBurst {
		t.Errorf("one user had the Hub sign %d tokens", f.Signed())
	}
	wantCode(t, "a new token", ask(f.as(4001, 4001), 1), codes.Unavailable)
	wantCode(t, "a cached token", ask(f.as(4001, 4001), 0), codes.OK)
	for uid := range uint32(4) {
		loop(4002 + uid)
	}
	wantCode(t, "another user, after five loops", ask(f.as(4100, 4100), 2), codes.OK)
	for uid := range uint32(40) {
		_ = f.server.tokens.spend(100_000 + uid)
	}
	wantCode(t, "a user past the host's bound", ask(f.as(4101, 4101), 3), codes.Unavailable)
}

// BenchmarkFetchX509SVID compares a cached answer with an empty one, in turns on one connection.
func BenchmarkFetchX509SVID(b *testing.B) {
	const empty = "/bench.Floor/Empty"
	f := serve(b, options{prepare: func(s *Server) {
		s.methods.Handle(empty, connect.NewServerStreamHandlerSimple(empty, func(ctx context.Context, _ *wire.Empty, stream *connect.ServerStream[wire.Empty]) error {
			err := stream.Send(&wire.Empty{})
			<-ctx.Done()
			return err
		}))
	}})
	f.Give("shop", anyone)
	f.Give("daemon", workload.Callers{User: "daemon"})
	f.Give("web", workload.Callers{Unit: "nginx.service"})
	p := f.self()
	call := func(method string) time.Duration {
		began := time.Now()
		ctx, cancel := context.WithCancel(f.ctx)
		defer cancel()
		stream := rig.Must(p.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, method))
		rig.Check(errors.Join(stream.SendMsg(&pb.X509SVIDRequest{}), stream.CloseSend(), stream.RecvMsg(&pb.X509SVIDResponse{})))
		return time.Since(began)
	}
	call(wire.FetchX509SVID)
	var fetch, floor time.Duration
	for b.Loop() {
		fetch += call(wire.FetchX509SVID)
		floor += call(empty)
	}
	ratio := float64(fetch) / float64(floor)
	b.ReportMetric(float64(fetch.Nanoseconds())/float64(b.N), "ns/op")
	b.ReportMetric(ratio, "x-empty-call")
	if ratio > 2 {
		b.Errorf("a cached FetchX509SVID takes %.2f times an empty call, and may take 2", ratio)
	}
}
