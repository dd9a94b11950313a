package agent_test

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// hubSees reports whether the last heartbeat had a warning. The Hub's interval is an hour.
func hubSees(hub *lyingHub, code message.WarningCode) (sees bool) {
	hub.do(func() {
		sees = slices.ContainsFunc(hub.beats[len(hub.beats)-1].Warnings, func(w message.Warning) bool { return w.Code == code })
	})
	return sees
}

func TestAWarningThatFollowsFromTimeReachesTheHubAtOnce(t *testing.T) {
	running(t, 10*time.Hour, func(t *testing.T, hub *lyingHub, h *scout) {
		hub.do(func() { hub.refusal = errDown })
		pass(time.Until(h.Status().RotateAfter) + pki.ValidityOf(h.Stored().Cert).CheckInterval() - time.Second)
		early := hubSees(hub, agent.RotationOverdue)
		if pass(2 * time.Second); early || !hubSees(hub, agent.RotationOverdue) {
			t.Errorf("a second before: %t; a second after: %t", early, hubSees(hub, agent.RotationOverdue))
		}
	})
}

func TestAFlappingWarningCannotFloodTheHub(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := newHub(t)
		hub.life = 47 * span.Day
		h := newHost(t, hub)
		h.Start()
		pass(time.Minute)
		key, before := []byte(h.files()["agent.key"]), len(hub.beats)
		set := func(content []byte) {
			h.write("agent.key", content)
			h.VerifyFiles()
		}
		set(nil)
		if pass(0); !hubSees(hub, agent.IdentityNotStored) {
			t.Error("the first warning waited")
		}
		for range 300 {
			set(nil)
			pass(300 * time.Millisecond)
			set(key)
			pass(700 * time.Millisecond)
		}
		pass(30 * time.Second)
		if sent := len(hub.beats) - before; sent > 17 || hubSees(hub, agent.IdentityNotStored) {
			t.Errorf("%d heartbeats in five minutes, the last with %v", sent, hub.beats[len(hub.beats)-1].Warnings)
		}
	})
}

func TestARevokedHostKeepsItsOneWarningUntilTheHubAdmitsIt(t *testing.T) {
	running(t, 47*span.Day, func(t *testing.T, hub *lyingHub, h *scout) {
		for _, answer := range []error{fault.Denied.Errorf("revoked").Code(fault.AgentRevoked), errDown} {
			hub.do(func() { hub.down = answer })
			hub.live().Close()
			pass(10 * time.Minute)
			if warnings := h.Status().Warnings; len(warnings) != 1 || warnings[0].Code != agent.Revoked {
				t.Errorf("when the Hub says %q: %v", answer, warnings)
			}
		}
		hub.do(func() { hub.down = nil })
		pass(10 * time.Minute)
		h.healthy()
	})
}

// losingReplies lets the Hub act on a request, and loses its reply while lose is set.
type losingReplies struct {
	ports.HubDialer
	ports.EnrollClient
	lose *atomic.Bool
}

func (l losingReplies) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	l.EnrollClient = l.HubDialer.Dial(url, handshake)
	return l
}

func (l losingReplies) Enroll(ctx context.Context, request message.EnrollRequest) (message.EnrollReply, error) {
	reply, err := l.EnrollClient.Enroll(ctx, request)
	if l.lose.Load() {
		err = errors.Join(err, errDown)
	}
	return reply, err
}

func TestANewNameIsNotLostToTheReplyOfAnEarlierRotation(t *testing.T) {
	hub, lose := newHub(t), new(atomic.Bool)
	h := enrolledHost(t, hub)
	h.Config.Hub = losingReplies{HubDialer: hub, lose: lose}
	rig.OK(t, h.restart().open())
	lose.Store(true)
	fails(t, h.rotate(), fault.Unreachable, "down")
	earlier := value(h.Dir.Pending("key"))(t)
	lose.Store(false)
	rig.OK(t, h.RotateAs(t.Context(), "", identity.Profile{Name: "web2"}))
	if stored := h.Stored(); stored.Cert.Subject.CommonName != "web2" || string(stored.Key) == string(earlier.Ref) {
		t.Errorf("the certificate is for %s, or for the key that the Hub already knew", stored.Cert.Subject.CommonName)
	}
}

func TestAnOldConfigNeverTakesAReplacementBackToAReplacedCA(t *testing.T) {
	hub := newHub(t)
	h := enrolledHost(t, hub)
	hub.switchCA()
	hub.switchSigner()
	rig.OK(t, h.check())
	var dialed []pki.Fingerprint
	h.Config.Hub = notingPins{hub, &dialed}
	h.Config.StandingPins, h.Config.Token = true, hub.token()
	rig.OK(t, h.restart().Replace(t.Context()))
	if slices.Contains(dialed, h.Config.Pins.CA) || h.Status().Pins != hub.pins() {
		t.Errorf("it dialed under %v, and has %v", dialed, h.Status().Pins)
	}

	// Without a configured signer, whoever wrote state.json would choose the CA.
	dialed, h.Config.Pins.Signer, h.Config.Token = nil, pki.Fingerprint{}, hub.token()
	_ = h.restart().Replace(t.Context())
	if dialed[0] != h.Config.Pins.CA {
		t.Errorf("it dialed under %v", dialed)
	}
}

type notingPins struct {
	ports.HubDialer
	dialed *[]pki.Fingerprint
}

func (n notingPins) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	*n.dialed = append(*n.dialed, handshake.Pin)
	return n.HubDialer.Dial(url, handshake)
}
