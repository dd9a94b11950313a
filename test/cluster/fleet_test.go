package cluster

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestAnyHubServesAnyScout(t *testing.T) {
	t.Parallel()
	maker := swtpm.NewMaker(t)
	c := start(t, "--tpm-roots", maker.RootsFile)

	c.step("a token raced across three Hubs is spent once", func() {
		for _, uses := range []int{1, 4} {
			token := c.hubs[0].Invite("--uses", fmt.Sprint(uses)).Token
			var racers sync.WaitGroup
			var won atomic.Int64
			for i := range 18 {
				request := apply(token)
				racers.Go(func() {
					if _, err := request.insist(t.Context(), c.hubs[i%3].EnrollAddr); err == nil {
						won.Add(1)
					} else if fault.CodeOf(err) != fault.TokenSpent {
						t.Errorf("a loser got %v", err)
					}
				})
			}
			if racers.Wait(); int(won.Load()) != uses {
				t.Errorf("%d won a token for %d", won.Load(), uses)
			}
		}
		if agents := c.hubs[2].Agents(); len(agents) != 5 {
			t.Errorf("there are %d agents, want 5", len(agents))
		}
	})

	c.step("a lost reply is repeated by the other Hubs", func() {
		enrolled := c.loseAndRepeat(apply(c.hubs[0].Invite().Token))
		rotated := c.loseAndRepeat(enrolled.apply(enrolled.token, newKey()))
		if rotated.id != enrolled.id || rotated.Cert.Equal(enrolled.Cert) {
			t.Errorf("the rotation of %s gave %s, with the serial %x", enrolled.id, rotated.id, rotated.Cert.SerialNumber)
		}
	})

	c.step("one Hub's TPM challenge is answered to the others", func() {
		key := rig.Must(keystore.New().Create(t.Context(), maker.Start().Store(), ""))
		request := stranger().apply(lineage.Token(c.hubs[0].Invite("--require-tpm").Token), key)
		if _, err := request.send(t.Context(), c.hubs[0].EnrollAddr); fault.CodeOf(err) != fault.AttestationRequired {
			t.Fatalf("without a proof: %v", err)
		}
		attester, line := key.(ports.Attester), stranger().dial(c.hubs[2].EnrollAddr)
		defer line.Close()
		challenge := rig.Must(line.Challenge(t.Context(), message.AttestRequest{Token: request.Token, Evidence: rig.Must(attester.Evidence(t.Context()))}))
		request.Proof = rig.Must(attester.Answer(t.Context(), challenge))
		c.loseAndRepeat(request)
	})

	c.step("a command reaches a Scout on any Hub, and each knows who is connected", func() {
		for _, home := range c.hubs {
			scout, id := home.connect()
			for _, h := range c.hubs {
				h.AwaitConnected(id, true)
				h.Do("agent", "command", id, "ping", "--timeout", rig.Timeout.String()).OK()
			}
			scout.Kill()
			for _, h := range c.hubs {
				h.AwaitConnected(id, false)
			}
		}
	})

	c.step("the Scouts of a Hub that dies are no longer shown as connected", func() {
		_, id := c.hubs[0].connect()
		c.hubs[1].AwaitConnected(id, true)
		c.hubs[0].Kill()
		c.hubs[1].AwaitConnected(id, false)
		c.hubs[2].AwaitConnected(id, false)
	})

	if i := slices.IndexFunc(c.hubs[1].Agents(), func(a programs.Agent) bool { return len(a.Flags) > 0 }); i >= 0 {
		t.Errorf("agent %d was flagged", i)
	}
}

// step names a part of a test. The parts share a cluster, and build on each other.
func (c *cluster) step(name string, do func()) {
	c.t.Helper()
	c.t.Log(name)
	do()
}

// loseAndRepeat has the first Hub answer into the void, and the others give that answer.
func (c *cluster) loseAndRepeat(request certRequest) client {
	c.t.Helper()
	issued := func() int {
		return len(c.hubs[0].Events("--action", "agent.enroll")) + len(c.hubs[0].Events("--action", "agent.rotate"))
	}
	before, network := issued(), relay.New(c.t, c.hubs[0].EnrollAddr)
	network.DropReplyAndBlock(2) // the first is the handshake
	if _, err := request.send(c.t.Context(), network.Addr); err == nil || issued() != before+1 {
		c.t.Fatalf("the Hub should have issued one certificate and its reply be lost; it issued %d, and the error is %v", issued()-before, err)
	}
	second, third := request.granted(c.t, c.hubs[1].EnrollAddr), request.granted(c.t, c.hubs[2].EnrollAddr)
	if !second.Cert.Equal(third.Cert) || second.token != third.token || issued() != before+1 {
		c.t.Fatalf("the repeats differ, or made %d more certificates", issued()-before-1)
	}
	return third
}
