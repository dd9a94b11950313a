package service

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestEnrollFailsOnAHostThatTheHubRefuses(t *testing.T) {
	t.Parallel()
	for cause, serveArgs := range map[string][]string{"revoked": nil, "expired": {"--cert-lifetime=10s", "--expiry-grace=0s"}} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			hub := programs.StartHub(t, serveArgs...)
			scout, fresh := hub.Enroll("--name", "web-01"), hub.Invite()
			if cause == "revoked" {
				hub.Do("agent", "revoke", "web-01").OK()
			} else {
				rig.Eventually(t, "the certificate to expire", func() bool { return len(hub.Agents("--status", "expired")) == 1 })
			}
			scout.Enroll(fresh).Fails(fault.Denied, cause, "again with --replace")
			scout.Run()
			rig.Eventually(t, "Scout to run", func() bool { return statusOf(scout).Running })
			scout.Enroll(fresh).Fails(fault.Denied, cause, "stop Scout and run this again with --replace")
			scout.Stop().OK()
			scout.Enroll(fresh, "--replace").OK()
		})
	}
}

func TestEnrollSucceedsOnAnEnrolledHostWhoseHubIsUnreachable(t *testing.T) {
	t.Parallel()
	hub, firewall := behindFirewall(t)
	scout, fresh := hub.Enroll(), hub.Invite()
	firewall["enroll_port"].Silence()
	wantAll(t, scout.Enroll(fresh).OK().Stdout, "no token was used")
	scout.Run().AwaitConnected(true)
	wantAll(t, scout.Enroll(fresh).OK().Stdout, "no token was used")
	firewall["enroll_port"].Heal()
	programs.NewScout(t).Enroll(fresh).OK()
}

func TestARevokedHostShowsOneWarning(t *testing.T) {
	t.Parallel()
	hub, metrics := programs.StartHub(t), port(rig.FreeAddr(t))
	scout := hub.Enroll("--name", "web-01").Run(metrics.flag())
	awaitHealth(t, scout)
	hub.Do("agent", "revoke", "web-01").OK()
	if codes := warnings(awaitWarning(t, scout, "revoked")); len(codes) != 1 {
		t.Errorf("the warnings are %v", codes)
	}
	scout.Do("status", "--check").Fails(fault.Denied, "revoked", "--replace")
	metrics.await(t, "/readyz", 503, "revoked")
}

func TestANewProfileReachesTheHubWithOneRotation(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Enroll().Run("--name", "old", "--label", "site=rome")
	id := scout.AwaitConnected(true).AgentID
	awaitAtHub(t, hub, id, "site=rome", true)

	scout.Do("rotate", "--name", "new", "--location", "attic", "--label", "site=oslo").OK()
	wantAll(t, hub.Do("agent", "show", "new").OK().Stdout, "attic", "site=oslo")
	hub.Do("agent", "command", id, "rotate").OK() // the settings that Scout started with do not come back
	wantAll(t, hub.Do("agent", "show", "new").OK().Stdout, "attic", "site=oslo")
}

func TestAProfileThatTheHubOverridesOrShortensCausesNoMoreRotations(t *testing.T) {
	t.Parallel()
	hub, long := programs.StartHub(t), strings.Repeat("n", 100)
	for name, binding := range map[string][]string{long: nil, "nn": {"--name", "nn", "--label", "site=bound"}} {
		scout := programs.NewScout(t)
		scout.Enroll(hub.Invite(binding...)).OK()
		first := scout.Status()
		scout.Env = []string{"SCOUT_CONFIG=" + write(filepath.Join(t.TempDir(), "config.toml"), fmt.Sprintf("name = %q\nlabel = ['site=rome']\n", long))}
		scout.Run()
		rig.Eventually(t, "a rotation", func() bool { return !slices.Contains([]string{"", first.Serial}, statusOf(scout).Serial) })
		scout.Stop().OK()

		// A rotation waits for the check that a start makes, so the count includes any that the check made.
		scout.Run().AwaitConnected(true)
		rotated := programs.JSON[struct{ Name string }](scout.Do("rotate", "--json"))
		if n := strings.Count(scout.Stop().OK().Stderr, "certificate installed"); n != 1 || rotated.Name != name {
			t.Errorf("after a restart, %d rotations in place of 1, and the name %q in place of %q", n, rotated.Name, name)
		}
	}
}

func TestASegmentThatDiffersFromTheIdentitysIsNamedWithItsFix(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Enroll("--name", "web-01", "--segment", "web")
	differs := func() {
		t.Helper()
		scout.Env = []string{"SCOUT_CONFIG=" + write(filepath.Join(t.TempDir(), "config.toml"), "segment = 'db'")}
		wantOnly(t, doctor(t, scout), "certificate", fault.Usage, "configured segment is db", "--replace")
		scout.Do("status", "--check").Fails(fault.Usage, "configured segment is db", "set the segment to web")
	}
	differs()
	scout.Env = nil
	awaitHealth(t, scout.Run("--segment", "web"))
	differs() // the config has changed since Scout started
	scout.Stop().OK()
	scout.Run()
	awaitAtHub(t, hub, "web-01", "segment_differs", true)
}

// smallRepliesOnly relays to an address. While narrow is set, it cuts a connection once the Hub has sent 32 KiB.
func smallRepliesOnly(t *testing.T, target string, narrow *atomic.Bool) (addr string) {
	listener := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go func() {
				defer client.Close()
				hub, err := net.Dial("tcp", target)
				if err != nil {
					return
				}
				go func() {
					defer hub.Close()
					_, _ = io.Copy(hub, client)
				}()
				if _, err := io.CopyN(client, hub, 32<<10); err == nil && !narrow.Load() {
					_, _ = io.Copy(client, hub)
				}
			}()
		}
	}()
	return listener.Addr().String()
}

func TestAHostThatALargePolicyCannotReachShowsThatItIsBehind(t *testing.T) {
	t.Parallel()
	hub, narrow := programs.NewHub(t).Init(), new(atomic.Bool)
	narrow.Store(true)
	hub.Serve("--public-url", "https://"+smallRepliesOnly(t, hub.EnrollAddr, narrow), "--public-nats-url", "tls://"+smallRepliesOnly(t, hub.NATSAddr, narrow))
	scout := hub.Connect("--name", "web-01")
	rules := []string{`{"resource": "spiffe://scout.internal/agent/*", "accept": ["spiffe://scout.internal/hub"], "revocation_check": "required"}`}
	for i := range 500 {
		rules = append(rules, strings.Replace(rules[0], "agent/", fmt.Sprintf("agent/s%d/", i), 1))
	}
	hub.Do("policy", "apply", write(filepath.Join(t.TempDir(), "policy.json"), `{"rules": [`+strings.Join(rules, ",")+`]}`)).OK()

	behind := awaitWarning(t, scout, "policy_behind")
	scout.Do("status", "--check").Fails(fault.Unreachable, "the Hub has version")
	awaitAtHub(t, hub, "web-01", "policy_behind", true)
	scout.Stop().OK()
	wantAll(t, scout.Do("doctor").Stdout, "the Hub has version")

	narrow.Store(false)
	scout.Run()
	rig.Eventually(t, "the policy to arrive", func() bool { return statusOf(scout).PolicyVersion > behind.PolicyVersion })
	awaitHealth(t, scout)
	awaitAtHub(t, hub, "web-01", "policy_behind", false)
}
