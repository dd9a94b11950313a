package workloadapi

import (
	"context"
	"os/user"
	"strconv"
	"testing"

	pb "github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"google.golang.org/grpc/codes"

	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/workloadtest"
)

var nginx = workload.Callers{Unit: "nginx.service"}

func TestUsersAndGroupsGetOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	daemon := rig.Must(user.Lookup("daemon"))
	uid, gid := uint32(rig.Must(strconv.Atoi(daemon.Uid))), uint32(rig.Must(strconv.Atoi(daemon.Gid)))
	f.Give("both", workload.Callers{User: "4001", Group: "5001"})
	f.Give("group", workload.Callers{Group: "5001"})
	f.Give("group-name", workload.Callers{Group: rig.Must(user.LookupGroupId(daemon.Gid)).Name})
	f.Give("unknown-group", workload.Callers{Group: "no-such-group"})
	f.Give("unknown-user", workload.Callers{User: "no-such-user"})
	f.Give("user", workload.Callers{User: "4001"})
	f.Give("user-name", workload.Callers{User: "daemon"})
	f.Give("wrapped", workload.Callers{User: "4294967296"})
	var many []uint32
	for group := range uint32(100) {
		many = append(many, 4902+group)
	}

	wantNext(t, f.as(4001, 4001).watch(), "user")
	wantNext(t, f.as(4001, 5001).watch(), "both", "group", "user")
	wantNext(t, f.as(4002, 4002, 5001).watch(), "group")
	wantNext(t, f.as(4002, 4002, many...).watch(), "group")
	wantNext(t, f.as(uid, 4002).watch(), "user-name")
	wantNext(t, f.as(4002, 4002, gid).watch(), "group-name")
	f.as(5001, 4001, 4001).wantFromAll(f.ctx, codes.PermissionDenied)
	f.as(0, 0).wantFromAll(f.ctx, codes.PermissionDenied)
}

func TestOnlyASystemServiceRunningAsItsOwnUserCounts(t *testing.T) {
	t.Parallel()
	systemd := workloadtest.StartSystemd(t)
	f := serve(t, options{bus: systemd.Address})
	f.Give("web", nginx)
	f.Give("session", workload.Callers{Unit: "session-1.scope"})
	for _, c := range []struct {
		what, unit   string
		unitUID, uid uint32
		want         codes.Code
	}{
		{"the service", "nginx.service", 4001, 4001, codes.OK},
		{"a service of root's", "nginx.service", workloadtest.NoUser, 0, codes.OK},
		{"another service", "shop.service", 4001, 4001, codes.PermissionDenied},
		// This is how the system's manager sees a process in a user's own nginx.service.
		{"a user's unit of that name", "user@4001.service", 4001, 4001, codes.PermissionDenied},
		{"another user in the service", "nginx.service", 4001, 4002, codes.PermissionDenied},
		{"another user in root's service", "nginx.service", workloadtest.NoUser, 4002, codes.PermissionDenied},
		{"a login", "session-1.scope", 4001, 4001, codes.PermissionDenied},
		{"no unit", "", 0, 4001, codes.PermissionDenied},
	} {
		p, pid, exit := f.process(c.uid)
		if c.unit != "" {
			systemd.Place(pid, c.unit, c.unitUID)
		}
		wantCode(t, c.what, errOf(p.watch().Recv()), c.want)
		exit()
	}
}

func TestASocketThatOutlivesItsCallerLosesTheUnit(t *testing.T) {
	t.Parallel()
	systemd := workloadtest.StartSystemd(t)
	f := serve(t, options{bus: systemd.Address})
	f.Give("web", nginx)

	p, pid, exit := f.process(4001)
	systemd.Place(pid, "nginx.service", 4001)
	stream := p.watch()
	wantNext(t, stream, "web")
	exit()
	wantCode(t, "an open stream", errOf(stream.Recv()), codes.PermissionDenied)
	p.wantFromAll(f.ctx, codes.PermissionDenied)

	// The caller ends while systemd is asked, and a process of the service takes its pid.
	systemd.Pause.Lock()
	p, pid, exit = f.process(4001)
	stream = p.watch()
	rig.Eventually(t, "the question", func() bool { return systemd.Asked.Load() == 2 })
	exit()
	systemd.Place(pid, "nginx.service", 4001)
	systemd.Pause.Unlock()
	wantCode(t, "a pid that was used again", errOf(stream.Recv()), codes.PermissionDenied)
}

func TestWithoutDBusAUnitGivesNothingAndOtherRulesWork(t *testing.T) {
	t.Parallel()
	frozen := workloadtest.StartSystemd(t)
	for _, bus := range []string{"", frozen.Address} {
		f := serve(t, options{bus: bus})
		f.Give("web", nginx)
		f.Give("shop", workload.Callers{User: "4002"})
		p, pid, _ := f.process(4001)
		if bus != "" {
			frozen.Place(pid, "nginx.service", 4001)
			frozen.Freeze()
		}
		waiting := p.watch()
		wantNext(t, f.as(4002, 4002).watch(), "shop")
		wantCode(t, "the service", errOf(waiting.Recv()), codes.Unavailable)
	}
}

func TestASlowSystemdHoldsUpOnlyTheIdentitiesThatNeedIt(t *testing.T) {
	t.Parallel()
	systemd := workloadtest.StartSystemd(t)
	f := serve(t, options{bus: systemd.Address})
	f.Give("shop", workload.Callers{Group: "4001"})
	f.Give("web", workload.Callers{User: "4001", Unit: "nginx.service"})
	systemd.Pause.Lock()
	wantNext(t, f.as(4002, 4001).watch(), "shop")

	p, pid, _ := f.process(4001)
	systemd.Place(pid, "nginx.service", 4001)
	stream := p.watch()
	wantNext(t, stream, "shop")
	systemd.Pause.Unlock()
	wantNext(t, stream, "shop", "web")
	wantNext(t, p.watch(), "shop", "web")
	if asked := systemd.Asked.Load(); asked != 1 {
		t.Errorf("systemd was asked %d times: one caller needed no unit, and the other should not have waited out its question", asked)
	}
}

func TestAnIdentityWithdrawnWhileItsCallerWaitsIsNotSent(t *testing.T) {
	t.Parallel()
	systemd := workloadtest.StartSystemd(t)
	f := serve(t, options{bus: systemd.Address})
	f.Give("web", nginx)
	p, pid, _ := f.process(4001)
	systemd.Place(pid, "nginx.service", 4001)
	systemd.Pause.Lock()
	stream := p.watch()
	rig.Eventually(t, "the question", func() bool { return systemd.Asked.Load() == 1 })
	f.Withdraw("web")
	systemd.Pause.Unlock()
	wantCode(t, "the stream", errOf(stream.Recv()), codes.PermissionDenied)
}

// A Scout in a container knows its callers by pids that are other processes' to the host's systemd.
func TestASystemdWithOtherPIDsGivesNoUnit(t *testing.T) {
	t.Parallel()
	needRoot(t)
	systemd := workloadtest.StartForeignSystemd(t)
	f := serve(t, options{bus: systemd.Address})
	f.Give("web", nginx)
	p, pid, _ := f.process(4001)
	systemd.Place(pid, "nginx.service", 4001)
	wantCode(t, "a caller with the service's pid", errOf(p.watch().Recv()), codes.Unavailable)
}

// slowHub changes something while a token is on its way.
type slowHub struct {
	*workloadtest.Source
	meanwhile func()
}

func (h slowHub) WorkloadToken(ctx context.Context, request workload.TokenRequest, spend func() error) (workload.Token, error) {
	h.meanwhile()
	return h.Source.WorkloadToken(ctx, request, spend)
}

func TestATokenIsNotSentOnceItsIdentityHasGoneToAnotherCaller(t *testing.T) {
	t.Parallel()
	f := serve(t, options{prepare: func(s *Server) {
		source := s.source.(*workloadtest.Source)
		s.source = slowHub{source, func() { source.Give("till", workload.Callers{User: "4999"}) }}
	}})
	f.Give("shop", anyone)
	f.Give("till", anyone)
	request := &pb.JWTSVIDRequest{Audience: []string{"db"}}
	wantCode(t, "the request that waited", errOf(f.self().FetchJWTSVID(f.ctx, request)), codes.Unavailable)
	if tokens := rig.Must(f.self().FetchJWTSVID(f.ctx, request)).Svids; len(tokens) != 1 || tokens[0].Hint != "shop" {
		t.Errorf("the next request got %d tokens", len(tokens))
	}
}
