package joining

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/issuer"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

// cloud is the built Hub behind a relay, with a rule, and the one config of its hosts.
type cloud struct {
	*programs.Hub
	t      *testing.T
	issuer *issuer.Issuer
	relay  *relay.Relay
	config string
}

func newCloud(t *testing.T) *cloud {
	c := &cloud{t: t, Hub: programs.NewHub(t).Init(), issuer: issuer.Start(t), config: filepath.Join(t.TempDir(), "config.toml")}
	c.Env, c.relay = []string{c.issuer.Env}, relay.New(t, c.EnrollAddr)
	c.serve()
	c.Do("join", "add", "cloud", "--oidc-issuer", string(c.issuer.URL), "--claim", "project=123", "--instance-claim", "/vm/id",
		"--segment", "web", "--name", "vm-{/vm/id}").OK()
	pins := programs.JSON[programs.Invitation](c.Do("fingerprint", "--json"))
	rig.OK(t, os.WriteFile(c.config, fmt.Appendf(nil, "hub_url = %q\nca_fingerprint = %q\npolicy_signer_fp = %q\njoin = \"cloud\"\njoin_command = %q\n",
		"https://"+c.relay.Addr, pins.CA, pins.Signer, c.issuer.Command(machine)), 0o644))
	return c
}

func (c *cloud) serve() { c.Serve("--public-url", "https://"+c.relay.Addr) }

func (c *cloud) host(id int) *programs.Scout {
	scout := programs.NewScout(c.t)
	scout.Env = []string{"SCOUT_CONFIG=" + c.config, fmt.Sprint("MACHINE=", id)}
	return scout
}

// awaitWorkload waits until a running host's socket gives the test this workload identity.
func awaitWorkload(t *testing.T, scout *programs.Scout, want string) {
	dir := t.TempDir()
	files := programs.Command{Args: []string{"scout", "workload", "files", filepath.Join(dir, "api")}, Env: []string{"SPIFFE_ENDPOINT_SOCKET=unix://" + socketOf(scout)}}
	rig.Eventually(t, "the identity "+want, func() bool { return files.Run(t).Exit == 0 })
	cert := rig.Must(pki.ParseCertificates(rig.Must(os.ReadFile(filepath.Join(dir, "api", "cert.pem")))))[0]
	if got := identity.URIOf(cert).Path(); got != want {
		t.Errorf("the workload is %s, want %s", got, want)
	}
}

func socketOf(scout *programs.Scout) string {
	return filepath.Join(filepath.Dir(scout.Dir), "workload.sock")
}

func TestFiftyHostsJoinFromOneConfig(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	c.Do("workload", "add", "api", "--segment", "web", "--any-caller", "--path", "/api/{name}").OK()
	hosts := make([]*programs.Scout, 50)
	for i := range hosts {
		hosts[i] = c.host(i)
		hosts[i].Run("--workload-socket", socketOf(hosts[i]))
	}
	rig.Eventually(t, "all to connect", func() bool {
		return len(slices.DeleteFunc(c.Agents(), func(a programs.Agent) bool { return !a.Connected })) == len(hosts)
	})
	for i, host := range hosts {
		awaitWorkload(t, host, fmt.Sprint("/api/vm-", i))
	}
	if len(c.Agents()) != len(hosts) || c.issuer.Fetches.Load() != 1 || len(c.Events("--action", "token.create")) != 0 {
		t.Errorf("%d agents, from %d fetches of the keys", len(c.Agents()), c.issuer.Fetches.Load())
	}

	// A host that returns after it was pruned gets its workloads back.
	returning, was := hosts[0], hosts[0].Status().AgentID
	returning.Stop()
	rig.Eventually(t, "the host to be pruned", func() bool {
		c.Do("agent", "prune", "--unseen", "1s").OK()
		return c.Agent(was).ID == ""
	})
	returning.Run("--workload-socket", socketOf(returning))
	rig.Eventually(t, "the host to join again", func() bool {
		status := returning.Status()
		return status.AgentID != was && status.Connected && len(status.Warnings) == 0
	})
	awaitWorkload(t, returning, "/api/vm-0")
}

func TestAJoinSurvivesEachLostReplyAndAKillOfBothPrograms(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	for n := 1; ; n++ {
		scout := c.host(n)
		c.relay.DropReplyAndBlock(n)
		joining := scout.Command("enroll").Start(t)
		rig.Eventually(t, "the reply to be lost", func() bool { return c.relay.Struck() == n || joining.Exited() })
		joining.Kill()
		lost := c.relay.Struck() == n
		c.Kill()
		c.relay.Heal()
		c.serve()

		scout.Do("enroll").OK()
		c.issuer.Away.Store(true)
		scout.Do("rotate").OK()
		c.issuer.Away.Store(false)
		if agent := c.Agent(scout.Status().AgentID); len(c.Agents()) != n || agent.Status != "active" || len(agent.Flags) > 0 {
			t.Fatalf("after reply %d, the host is %+v among %d", n, agent, len(c.Agents()))
		}
		if !lost {
			if n <= 5 {
				t.Errorf("only %d replies were lost", n-1)
			}
			return
		}
	}
}

func TestAWrongServerGetsNoProofAndRunWaitsOutTheIssuer(t *testing.T) {
	t.Parallel()
	c := newCloud(t)
	scout := c.host(1)
	scout.Do("enroll", "--ca-fingerprint", strings.Repeat("ab", 32)).Fails(fault.Trust)
	if c.issuer.Issued.Load() != 0 {
		t.Error("the join command ran")
	}
	c.issuer.Away.Store(true)
	scout.Do("enroll").Fails(fault.Unreachable, "the join command", "503")
	scout.Run()
	rig.Eventually(t, "a failure", func() bool { return strings.Contains(scout.Log(), "the join command") })
	c.issuer.Away.Store(false)
	rig.Eventually(t, "the host to join", func() bool { return len(c.Agents()) == 1 })
	c.host(1).Do("enroll").Fails(fault.Denied, "join.refuse")
	if strings.Contains(scout.Log()+c.Log(), "eyJ") {
		t.Error("a token is in a log")
	}

	c.Do("join", "add", "open", "--oidc-issuer", string(c.issuer.URL), "--instance-claim", "sub").Fails(fault.Usage, "no claim")
	c.Do("join", "add", "metal", "--tpm", "--rejoin").Fails(fault.Usage, "--rejoin goes with --oidc-issuer")
	c.Do("join", "add", "metal", "--tpm", "--forget-after", "0").Fails(fault.Usage, "--forget-after")
}
