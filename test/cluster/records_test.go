package cluster

import (
	"fmt"
	"net/url"
	"strings"
	"syscall"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/records"
	"cyphers.example/scout/test/rig/relay"
)

// blindBalancer checks no Hub's health, so only Scout can get past a sick one.
func (c *cluster) blindBalancer() {
	config := "defaults\n mode tcp\n timeout connect 2s\n timeout client 2m\n timeout server 2m\n"
	for _, port := range []string{"7443", "4222", "8443"} {
		config += fmt.Sprintf("listen p%s\n bind %s\n balance roundrobin\n", port, c.front(port))
		for i := range c.hubs {
			config += fmt.Sprintf(" server hub%d 127.0.0.%d:%s\n", i, 11+i, c.ports[port])
		}
	}
	programs.Command{Args: []string{"haproxy", "-db", "-f", write(c.t, config)}}.Start(c.t)
	rig.Eventually(c.t, "HAProxy to listen", func() bool {
		status, _ := get(c.front("8443"), "/ca.pem")
		return status != 0
	})
}

func TestOneWellHubIsEnoughWithAddressRecordsAndBehindABalancer(t *testing.T) {
	t.Parallel()
	c, name := plan(t), records.New(t, "127.0.0.11", "127.0.0.12", "127.0.0.13")
	bin, well := name.Bin(t), c.hubs[2]
	var toDatabase []*relay.Relay
	for _, h := range c.hubs[:2] {
		database := rig.Must(url.Parse(c.database))
		network := relay.New(t, database.Host)
		database.Host = network.Addr
		h.Env, toDatabase = append(h.Env, "SCOUT_HUB_DATABASE="+database.String()), append(toDatabase, network)
	}
	c.hubs[0].SetClock(0)
	c.bootstrap()
	public := []string{"--public-url", "https://" + name.Host + ":" + c.ports["7443"], "--public-nats-url", "tls://" + name.Host + ":" + c.ports["4222"]}
	for _, h := range c.hubs {
		h.Start(public...)
	}
	c.awaitMesh()
	c.blindBalancer()
	invitation := well.Invite("--uses", "100")

	// Each command picks its addresses at random, so some of them meet the sick Hubs first.
	everyHostSucceeds := func() {
		t.Helper()
		scouts := []*programs.Scout{programs.NewScout(t)}
		balanced := invitation
		balanced.HubURL = "https://" + c.front("7443")
		commands := []*programs.Process{scouts[0].Command(append([]string{"enroll"}, balanced.Flags()...)...).Start(t)}
		for range 4 {
			scout := programs.NewScout(t)
			scout.Bin = bin
			scouts, commands = append(scouts, scout), append(commands, scout.Command(append([]string{"enroll"}, invitation.Flags()...)...).Start(t))
		}
		for i, scout := range scouts {
			commands[i].Wait().OK()
			if i%2 == 1 {
				scout.Run()
			}
		}
		for i, scout := range scouts {
			if scout.Process != nil {
				scout.AwaitConnected(true)
			}
			commands[i] = scout.Command("rotate").Start(t)
		}
		for i, scout := range scouts {
			if commands[i].Wait().OK(); scout.Process != nil {
				scout.Stop().OK()
			}
		}
	}

	c.step("one Hub is frozen, and one has lost the database", func() {
		rig.OK(t, syscall.Kill(c.hubs[0].PID(), syscall.SIGSTOP))
		toDatabase[1].Block()
		everyHostSucceeds()
		c.hubs[0].Kill()
	})
	c.step("one Hub's clock is ahead, and one is down", func() {
		c.hubs[0].SetClock(2 * time.Hour).Serve(public...)
		c.hubs[1].Kill()
		everyHostSucceeds()
	})
	c.step("a verdict is final, and a wrong pin says more than a closed port", func() {
		c.hubs[0].Kill()
		scout, spent := programs.NewScout(t), well.Invite()
		scout.Bin = bin
		scout.Enroll(spent).OK()
		scout.Do("reset", "--yes").OK()
		scout.Enroll(spent).Fails(fault.Denied, "is spent")
		scout.Do("reset", "--yes").OK()
		spent.CA = spent.CA[:len(spent.CA)-64] + strings.Repeat("1", 64)
		scout.Enroll(spent).Fails(fault.Trust, "Nothing was sent")
	})
}
