package agent_test

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/softhsm"
)

// stall blocks the next call that passes it, until it is released.
type stall struct {
	armed   atomic.Bool
	release chan struct{}
}

func (s *stall) arm() {
	s.release = make(chan struct{})
	s.armed.Store(true)
}

func (s *stall) wait(ctx context.Context) {
	if s.armed.Swap(false) {
		select {
		case <-s.release:
		case <-ctx.Done():
		}
	}
}

// stalls are the places at which a Scout can be held up. The Hub stalls after it has made its answer.
type stalls struct {
	*lyingHub
	info, enroll, answer, reload stall
	// connect is on the way to the enrollment port, before the handshake.
	connect stall
}

func (s *stalls) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	return stalledClient{s.lyingHub.Dial(url, handshake), s}
}

func (s *stalls) Connect(ctx context.Context, url string, id identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	link, err := s.lyingHub.Connect(ctx, url, id, handshake)
	return stalledLink{link, s}, err
}

type stalledClient struct {
	ports.EnrollClient
	at *stalls
}

func (c stalledClient) Info(ctx context.Context) (message.HubInfo, error) {
	c.at.connect.wait(ctx)
	defer c.at.info.wait(ctx)
	return c.EnrollClient.Info(ctx)
}

func (c stalledClient) Enroll(ctx context.Context, request message.EnrollRequest) (message.EnrollReply, error) {
	defer c.at.enroll.wait(ctx)
	return c.EnrollClient.Enroll(ctx, request)
}

type stalledLink struct {
	ports.BrokerLink
	at *stalls
}

func (l stalledLink) Answer(id message.CommandID, result message.Result) error {
	l.at.answer.wait(l.Alive())
	return l.BrokerLink.Answer(id, result)
}

// stalling runs a test on fake time, with a connected host that nothing holds up yet.
func stalling(t *testing.T, test func(*testing.T, *stalls, *scout)) {
	synctest.Test(t, func(t *testing.T) {
		s := &stalls{lyingHub: newHub(t)}
		h := newHost(t, s.lyingHub)
		h.Config.Hub, h.Config.Broker = s, s
		h.Config.Installed = func(ctx context.Context, _ ports.HostIdentity) error {
			s.reload.wait(ctx)
			return nil
		}
		h.Config.Doctor = func(ctx context.Context, a *agent.Agent) (json.RawMessage, error) {
			id, _ := a.Identity()
			return json.Marshal(agent.Diagnose(ctx, h.Config, agent.DoctorInput{Stored: id, Service: a.Status()}))
		}
		h.Config.CRLs = noCRLs{}
		h.restart().Start()
		synctest.Wait()
		h.healthy()
		test(t, s, h)
	})
}

type noCRLs struct{}

func (noCRLs) FetchCRL(context.Context, string) ([]byte, error) {
	return nil, fault.Unreachable.Errorf("there is no PKI port")
}

// rotateUntil starts a rotation that is held up at a stall. Finish releases it, and returns its error.
func rotateUntil(t *testing.T, at *stall, h *scout) (finish func() error) {
	at.arm()
	done := make(chan error, 1)
	go func() { done <- h.rotate() }()
	if synctest.Wait(); len(done) > 0 || at.armed.Load() {
		t.Fatal("the rotation is not held up")
	}
	return func() error {
		close(at.release)
		defer synctest.Wait()
		return <-done
	}
}

// push has the Hub change its policy and send it. No fake time passes.
func (s *stalls) push(change func()) {
	s.do(change)
	s.live().onPolicy(s.policy)
	synctest.Wait()
}

func (s *stalls) renewPolicy() { s.setRules(ruleOf(policy.NoCheck)) }

// wantResponsive fails unless a policy applies and commands are answered with no time passing.
func wantResponsive(t *testing.T, s *stalls, h *scout) {
	t.Helper()
	if s.push(s.renewPolicy); h.Status().PolicyVersion != s.version {
		t.Errorf("policy %d is in force, want %d", h.Status().PolicyVersion, s.version)
	}
	for _, name := range []message.CommandName{message.Status, message.Doctor} {
		id := message.CommandID(name)
		s.live().onCommand(message.Command{ID: id, Name: name, Remaining: span.Span(time.Minute)})
		if synctest.Wait(); len(s.results[id]) != 1 || s.results[id][0].Error != "" {
			t.Errorf("the results of %s are %v", name, s.results[id])
		}
	}
}

func TestNothingWaitsBehindAStalledRotationOrIsUndoneByIt(t *testing.T) {
	for name, at := range map[string]func(*stalls) *stall{
		"Hub frozen at the first request": func(s *stalls) *stall { return &s.info },
		"Hub frozen at /enroll":           func(s *stalls) *stall { return &s.enroll },
		"hung reload command":             func(s *stalls) *stall { return &s.reload },
	} {
		t.Run(name, func(t *testing.T) {
			stalling(t, func(t *testing.T, s *stalls, h *scout) {
				finish := rotateUntil(t, at(s), h)
				wantResponsive(t, s, h)
				s.do(func() { s.brokerDown = fault.Unreachable.Errorf("down").Code(fault.Busy) }) // no heartbeat brings the policy again
				rig.OK(t, finish())
				if h.Status().PolicyVersion != s.version || h.Stored().State.Policy != s.policy {
					t.Error("the rotation has lost the policy that came during it")
				}
			})
		})
	}
}

func TestAPolicyThatCameDuringAFailedRotationIsSaved(t *testing.T) {
	stalling(t, func(t *testing.T, s *stalls, h *scout) {
		s.do(func() { s.refusal = fault.Denied.Errorf("no") })
		finish := rotateUntil(t, &s.enroll, h)
		s.push(s.renewPolicy)
		fails(t, finish(), fault.Denied, "no")
		if h.Stored().State.Policy != s.policy {
			t.Error("state.json has the old policy")
		}
	})
}

func TestASecondRotationCanGiveUpWaitingForTheFirst(t *testing.T) {
	stalling(t, func(t *testing.T, s *stalls, h *scout) {
		finish := rotateUntil(t, &s.enroll, h)
		brief, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		fails(t, h.Rotate(brief, ""), fault.Unreachable, "gave up waiting")
		rig.OK(t, finish())
		wantIssued(t, s.lyingHub, 2, 2)
	})
}

func TestAStalledRotationCannotBringBackAReplacedSigner(t *testing.T) {
	stalling(t, func(t *testing.T, s *stalls, h *scout) {
		finish := rotateUntil(t, &s.enroll, h)
		s.push(s.switchSigner)
		fails(t, finish(), fault.Unreachable, "a succession arrived")
		if h.Status().Pins != s.pins() || h.Stored().State.Pins != s.pins() {
			t.Error("the old signer is pinned")
		}
		rig.OK(t, h.rotate())
		wantIssued(t, s.lyingHub, 2, 2)
	})
}

func TestAStalledCheckCannotBringBackAReplacedSigner(t *testing.T) {
	stalling(t, func(t *testing.T, s *stalls, h *scout) {
		s.info.arm()
		done := make(chan error, 1)
		go func() { done <- h.check() }()
		synctest.Wait()
		s.push(s.switchSigner)
		s.do(func() { s.down = errDown }) // nothing can repair a step back
		close(s.info.release)
		rig.OK(t, <-done)
		if synctest.Wait(); h.Status().Pins != s.pins() || h.Stored().State.Pins != s.pins() {
			t.Error("the old signer is pinned")
		}
	})
}

func TestNothingWaitsBehindAQuestionAboutAnUnknownSigner(t *testing.T) {
	stalling(t, func(t *testing.T, s *stalls, h *scout) {
		s.info.arm()
		s.live().onPolicy("junk")
		if synctest.Wait(); s.info.armed.Load() {
			t.Fatal("the Hub was not asked")
		}
		wantResponsive(t, s, h)
	})
}

func TestADialThatOutlastsARotationDoesNotLookLikeAClone(t *testing.T) {
	stalling(t, func(t *testing.T, s *stalls, h *scout) {
		s.connect.arm()
		s.live().onPolicy("junk")
		if synctest.Wait(); s.connect.armed.Load() {
			t.Fatal("the Hub was not dialed")
		}
		rig.OK(t, h.rotate())
		time.Sleep(2 * lineage.Overlap)
		close(s.connect.release)
		synctest.Wait()
		if rig.Must(s.real.Store.Family(t.Context(), h.Status().AgentID, pki.Serial{})).Agent.CloneSuspected {
			t.Error("the host presented its retired certificate, and is flagged")
		}
		h.healthy()
	})
}

func TestNothingWaitsBehindAResultThatCannotBeSent(t *testing.T) {
	stalling(t, func(t *testing.T, s *stalls, h *scout) {
		s.answer.arm()
		s.live().onCommand(message.Command{ID: "stuck", Name: message.Ping, Remaining: span.Span(time.Minute)})
		if synctest.Wait(); s.answer.armed.Load() {
			t.Fatal("no result was sent")
		}
		wantResponsive(t, s, h)
	})
}

func TestAWatcherHearsOfEachChangeOnceItIsStored(t *testing.T) {
	stalling(t, func(t *testing.T, s *stalls, h *scout) {
		var source ports.IdentitySource = h.Agent
		for name, change := range map[string]func(){
			"rotation": func() { rig.OK(t, h.rotate()) },
			"policy":   func() { s.push(s.renewPolicy) },
		} {
			synctest.Wait()
			_, changed := source.Identity()
			rig.OK(t, h.check())
			select {
			case <-changed:
				t.Errorf("%s: a check that changed nothing woke the watcher", name)
			default:
			}
			change()
			select {
			case <-changed:
			default:
				t.Errorf("%s: the watcher was not told", name)
			}
			if id, _ := source.Identity(); !id.Cert.Equal(h.Stored().Cert) || id.State.Policy != h.Stored().State.Policy {
				t.Errorf("%s: the identity is not the stored one", name)
			}
		}
	})
}

func TestARotationCommitsDuringAHungReloadAndTheExportedKeyIsKept(t *testing.T) {
	token, h := softhsm.InProcess(t), newHost(t, newHub(t))
	var exported atomic.Pointer[ports.KeyRef]
	entered, outcome := make(chan struct{}), make(chan error)
	h.Config.KeyStore, h.Config.Installed = token.Store(), func(_ context.Context, id ports.HostIdentity) error {
		entered <- struct{}{}
		err := <-outcome
		if err == nil {
			exported.Store(&id.Key)
		}
		return err
	}
	done := make(chan error, 2)
	h.restart()
	go func() { done <- h.enroll() }()
	<-entered
	_, changed := h.Identity()
	go func() { done <- h.rotate() }()
	<-changed

	outcome <- nil
	<-entered
	outcome <- fault.LocalState.Errorf("the second reload failed")
	rig.OK(t, <-done)
	rig.OK(t, <-done)
	if _, err := h.device.Open(t.Context(), *exported.Load()); err != nil {
		t.Errorf("the key that other programs use is gone: %v", err)
	}
}
