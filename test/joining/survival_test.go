package joining

import (
	"context"
	"strconv"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/hosttest"
	"cyphers.example/scout/test/rig/hubtest"
)

// settles has a new process finish the join, and requires that the host then rotates with no issuer.
func (s *site) settles(host *hosttest.Host, agents int) {
	s.t.Helper()
	rig.OK(s.t, errOf(host.Restart().Enroll(s.t.Context())))
	issued := s.issuer.Issued.Load()
	rig.OK(s.t, host.Rotate(s.t.Context(), ""))
	if agent := s.Agent(host.Status().AgentID); len(s.agents()) != agents || len(agent.Flags()) > 0 || s.issuer.Issued.Load() != issued {
		s.t.Fatalf("the host is %+v, among %d agents", agent, len(s.agents()))
	}
}

func TestAJoinSurvivesAKillAtEachStepOnDisk(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for step := 1; ; step++ {
		host, disk := s.host(strconv.Itoa(step)), &faulty.Disk{FailAt: step, Manner: faulty.Killed}
		host.UseDisk(disk)
		_, _ = host.Enroll(t.Context())
		if s.settles(host, step); !disk.Struck() {
			if step < 10 {
				t.Errorf("a join has only %d steps", step-1)
			}
			return
		}
	}
}

// loseReply has the Hub answer a join, and the host die before it stores the reply.
func (s *site) loseReply(host *hosttest.Host) {
	s.network.SetFaults(hubtest.Faults{Delay: func(_ context.Context, route hubtest.Route) {
		if route == hubtest.Join && len(s.agents()) == 1 {
			host.Disk.SetFull(true)
		}
	}})
	defer s.network.SetFaults(hubtest.Faults{})
	if _, err := host.Restart().Enroll(s.t.Context()); fault.KindOf(err) != fault.LocalState || len(s.agents()) != 1 {
		s.t.Fatalf("no reply was lost: %v", err)
	}
}

func TestALostReplyStrandsNoHost(t *testing.T) {
	t.Parallel()
	for name, meanwhile := range map[string]func(s *site, host *hosttest.Host, restore func()){
		"nothing":   func(*site, *hosttest.Host, func()) {},
		"a restore": func(_ *site, _ *hosttest.Host, restore func()) { restore() },
		"a new CA":  func(s *site, _ *hosttest.Host, _ func()) { s.switchCA() },
		"a prune, twice": func(s *site, host *hosttest.Host, _ func()) {
			s.prune()
			s.loseReply(host)
			s.prune()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t)
			host, restore := s.host("1"), s.backUp()
			s.loseReply(host)
			meanwhile(s, host, restore)
			s.settles(host, 1)
		})
	}
}

func TestAJoinedHostSurvivesARestoreWithItsFacts(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	host, restore := s.host("1"), s.backUp()
	rig.Must(host.Enroll(t.Context()))
	s.issuer.Away.Store(true)
	restore()
	rig.OK(t, host.Check(t.Context()))
	if s.settles(host, 1); s.agents()[0].Bound.Name != "vm-1" {
		t.Errorf("it came back as %+v", s.agents()[0])
	}
}

func TestRunWaitsForItsRule(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.AddJoinRule(join.Rule{Name: "cloud", TPM: true})
	host := s.host("1")
	host.Start()
	rig.Eventually(t, "a refusal", func() bool { return s.audited("join.refuse", "") > 0 })
	s.AddJoinRule(s.rule("cloud"))
	rig.Eventually(t, "the host to join", func() bool { return host.Status().Connected })
}
