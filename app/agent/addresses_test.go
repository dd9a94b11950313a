package agent_test

import (
	"context"
	"crypto"
	"encoding/json"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

const oldURL, newURL = "https://hub.test:7443", "https://new.test:7443"

// names leads each URL to a Hub, or nowhere, and adds the Hub's address list to its heartbeats' replies.
type names struct {
	hub   *lyingHub
	leads map[string]*lyingHub // guarded by hub, as tried is
	tried []string
}

func (n *names) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	n.hub.Lock()
	defer n.hub.Unlock()
	n.tried = append(n.tried, url)
	if hub := n.leads[url]; hub != nil {
		return hub.Dial(url, handshake)
	}
	return nowhere{}
}

type nowhere struct{ ports.EnrollClient }

func (nowhere) Close()                                        {}
func (nowhere) Info(context.Context) (message.HubInfo, error) { return message.HubInfo{}, errDown }

func (n *names) Connect(ctx context.Context, url string, id identity.AgentID, handshake ports.Handshake) (ports.BrokerLink, error) {
	link, err := n.hub.Connect(ctx, url, id, handshake)
	return listingLink{link, n.hub}, err
}

type listingLink struct {
	ports.BrokerLink
	hub *lyingHub
}

func (l listingLink) Heartbeat(ctx context.Context, beat message.Heartbeat) (message.HeartbeatReply, error) {
	reply, err := l.BrokerLink.Heartbeat(ctx, beat)
	l.hub.do(func() { reply.Interval, reply.Addresses = span.Span(30*time.Second), l.hub.info.Addresses })
	return reply, err
}

// serveAt makes these the only URLs that lead to the Hub.
func (n *names) serveAt(urls ...string) {
	n.hub.do(func() {
		n.leads, n.tried = map[string]*lyingHub{}, nil
		for _, url := range urls {
			n.leads[url] = n.hub
		}
	})
}

func (n *names) offer(list policy.SignedAddresses) { n.hub.do(func() { n.hub.info.Addresses = list }) }

func (n *names) wantTried(t *testing.T, want ...string) {
	t.Helper()
	n.hub.do(func() {
		if !slices.Equal(n.tried, want) {
			t.Errorf("tried %v, want %v", n.tried, want)
		}
	})
}

func listOf(signer crypto.Signer, hub string, at time.Time, urls ...string) policy.SignedAddresses {
	return rig.Must(policy.Addresses{TrustDomain: domain, Hub: hub, IssuedAt: at, URLs: urls}.Sign(signer))
}

func namedHost(t *testing.T) (*names, *scout) {
	n := &names{hub: newHub(t)}
	n.serveAt(oldURL)
	h := newHost(t, n.hub)
	h.Config.Hub, h.Config.Broker = n, n
	rig.OK(t, h.restart().enroll())
	return n, h
}

// movedHost knows newURL from its directory.
func movedHost(t *testing.T) (*names, *scout) {
	n, h := namedHost(t)
	n.offer(listOf(n.hub.signer, "a", time.Now(), newURL))
	rig.OK(t, h.check())
	rig.OK(t, h.restart().open())
	return n, h
}

func TestOnlyThePinnedSignersListForThisTrustDomainIsTried(t *testing.T) {
	n, h := namedHost(t)
	elsewhere := policy.Addresses{TrustDomain: spiffeid.RequireTrustDomainFromString("other.internal"), URLs: []string{newURL}}
	for _, bad := range []policy.SignedAddresses{listOf(forge.Key(t), "a", time.Now(), newURL), rig.Must(elsewhere.Sign(n.hub.signer)), "junk"} {
		n.serveAt(oldURL)
		n.offer(listOf(n.hub.signer, "a", time.Now(), "https://good.test:7443"))
		rig.OK(t, h.check())
		n.offer(bad)
		rig.OK(t, h.check())
		n.serveAt(newURL)
		fails(t, h.rotate(), fault.Unreachable, "none of the Hub's addresses works")
		n.wantTried(t, oldURL, "https://good.test:7443")

		h.write(".addresses", rig.Must(json.Marshal([]policy.SignedAddresses{bad})))
		rig.OK(t, h.restart().open())
		n.serveAt(newURL)
		fails(t, h.rotate(), fault.Unreachable, "down")
		n.wantTried(t, oldURL)
	}
}

func TestThePinIsCheckedAtEveryAddress(t *testing.T) {
	n, h := movedHost(t)
	stranger := newHub(t)
	n.serveAt(newURL)
	rig.OK(t, h.check())
	n.leads = map[string]*lyingHub{newURL: stranger}
	same := h.unchanged(true)
	fails(t, h.rotate(), fault.Trust, newURL)
	same()
	n.leads = map[string]*lyingHub{oldURL: stranger, newURL: n.hub}
	rig.OK(t, h.rotate())
	if stranger.count("info") != 2 || stranger.count("enroll") > 0 {
		t.Errorf("the stranger got %v", stranger.calls)
	}
	if s := h.Status(); s.HubURL != oldURL || s.HubURLInUse != newURL || len(s.Notices) != 1 || len(s.Warnings) > 0 {
		t.Errorf("the status is %+v", s)
	}
	n.serveAt(oldURL, newURL)
	rig.OK(t, h.check())
	if s := h.Status(); s.HubURLInUse != oldURL || len(s.Notices) > 0 {
		t.Errorf("with the configured URL back, the status is %+v", s)
	}
}

func TestAHubsVerdictIsFinal(t *testing.T) {
	n, h := movedHost(t)
	n.hub.real.RevokeAgent(h.Status().AgentID)
	n.serveAt(oldURL, newURL)
	fails(t, h.rotate(), fault.Denied, "revoked")
	n.wantTried(t, oldURL)
	n.serveAt(newURL)
	fails(t, h.rotate(), fault.Denied, "revoked")
}

func TestAHubThatCannotIssueIsPassedOver(t *testing.T) {
	n, h := movedHost(t)
	n.serveAt(oldURL, newURL)
	n.hub.refusal = fault.Unreachable.Errorf("cannot sign").Code(fault.Unavailable)
	fails(t, h.rotate(), fault.Unreachable, "cannot sign")
	if n.wantTried(t, oldURL, newURL); n.hub.count("enroll") != 3 {
		t.Errorf("want one request at each URL after the enrollment, got %d in all", n.hub.count("enroll"))
	}
}

func TestASignerSwitchNeverCostsAHostItsAddresses(t *testing.T) {
	n, h := movedHost(t)
	n.serveAt(newURL)
	replaced := n.hub.signer
	n.hub.switchSigner()
	n.offer(listOf(n.hub.signer, "a", time.Now(), newURL))
	n.hub.refusal = errDown // so the succession is seen and not stored
	fails(t, h.rotate(), fault.Unreachable, "down")
	n.hub.refusal = nil
	n.offer(listOf(replaced, "a", time.Now(), "https://stolen.test:7443"))
	for range 2 {
		rig.OK(t, h.restart().open())
		rig.OK(t, h.check())
	}
	n.serveAt()
	fails(t, h.rotate(), fault.Unreachable, "down")
	n.wantTried(t, oldURL, newURL)

	n.serveAt(newURL)
	n.offer(listOf(n.hub.signer, "b", time.Now(), "https://third.test:7443"))
	rig.OK(t, h.check())
	n.serveAt()
	fails(t, h.rotate(), fault.Unreachable, "down")
	n.wantTried(t, oldURL, "https://third.test:7443")
}

func TestHubsThatDisagreeCauseNoWritesAndNoStaleList(t *testing.T) {
	n, h := namedHost(t)
	round := func(hubs int) {
		for i := range hubs { // two Hubs share each id, and all clocks differ
			at := time.Unix(2e9, 0).Add(time.Duration(i) * 400 * span.Day)
			n.offer(listOf(n.hub.signer, fmt.Sprint(i/2), at, fmt.Sprintf("https://hub%d.test:7443", i)))
			rig.OK(t, h.check())
		}
	}
	for _, hubs := range []int{3, 12} {
		round(hubs)
		round(hubs)
		same := h.unchanged(true) // each list is signed afresh, so a write would show
		round(hubs)
		same()
	}
	if held := len(h.Stored().Addresses); held != 8 {
		t.Errorf("it holds %d lists", held)
	}
	h.Slept.Store(int64(span.Day))
	n.offer(listOf(n.hub.signer, "0", time.Unix(1e9, 0), newURL))
	rig.OK(t, h.check())
	n.serveAt(newURL)
	rig.OK(t, h.rotate())
}

func TestAHubsLaterListReplacesItsEarlierOne(t *testing.T) {
	n, h := movedHost(t)
	n.offer(listOf(n.hub.signer, "a", time.Now().Add(time.Second), oldURL))
	rig.OK(t, h.check())
	rig.OK(t, h.restart().open())
	n.serveAt()
	fails(t, h.rotate(), fault.Unreachable, "down")
	n.wantTried(t, oldURL)
}

func connected(t *testing.T, test func(*testing.T, *names, *scout)) {
	synctest.Test(t, func(t *testing.T) {
		n, h := namedHost(t)
		h.Start()
		pass(time.Second)
		test(t, n, h)
	})
}

func TestAHostLearnsOfAMoveOverNATSAlone(t *testing.T) {
	connected(t, func(t *testing.T, n *names, h *scout) {
		n.serveAt(newURL)
		n.offer(listOf(n.hub.signer, "a", time.Now(), newURL))
		pass(30 * time.Second)
		if len(h.Stored().Addresses) != 1 {
			t.Error("the list is not stored")
		}
		pass(time.Minute)
		n.wantTried(t, oldURL, newURL)
		if h.healthy(); len(h.Status().Notices) != 1 {
			t.Errorf("the status is %+v", h.Status())
		}
	})
}

func TestAConnectedHostThatCouldNotRotateSaysSo(t *testing.T) {
	for name, event := range map[string]func(*names){
		"a reconnection": func(n *names) { n.hub.live().Close() },
		"a new list":     func(n *names) { n.offer(listOf(n.hub.signer, "a", time.Now(), newURL)) },
	} {
		t.Run(name, func(t *testing.T) {
			connected(t, func(t *testing.T, n *names, h *scout) {
				n.serveAt()
				event(n)
				pass(3*time.Minute + 2*time.Second)
				if h.warns(agent.HubUnavailable); !h.Status().Connected {
					t.Error("it is not connected")
				}
				n.serveAt(oldURL)
				pass(5 * time.Minute)
				h.healthy()
			})
		})
	}
}

func TestTheRequestsAfterAHubsRestartAreLateAndSpread(t *testing.T) {
	connected(t, func(t *testing.T, n *names, h *scout) {
		moments := map[time.Duration]bool{}
		for range 10 {
			before, lost := n.hub.count("info"), time.Now()
			n.hub.live().Close()
			pass(5 * time.Minute)
			if h.healthy(); n.hub.count("info") != before+1 {
				t.Fatalf("%d requests, want one", n.hub.count("info")-before)
			}
			n.hub.do(func() {
				after := n.hub.calls["info"][before].Sub(lost)
				if moments[after.Truncate(5*time.Second)] = true; after < 2*time.Minute {
					t.Errorf("it asked after %s, while the fleet may be reconnecting", after)
				}
			})
		}
		if len(moments) < 3 {
			t.Errorf("the requests came at %v", moments)
		}
	})
}
