package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestThreeHubsThatStartAtOnceOnAnEmptyDatabaseFoundOneDeployment(t *testing.T) {
	t.Parallel()
	c := plan(t)
	for _, h := range c.hubs {
		h.Start("--generate", "--host", "127.0.0.1")
	}
	var winners, others []*member
	for _, h := range c.hubs {
		rig.Eventually(t, "a Hub to serve or refuse", func() bool { return h.Exited() || strings.Contains(h.Log(), "the Hub is ready") })
		if h.Exited() {
			h.Wait().Fails(fault.LocalState, "lacks the key file")
			others = append(others, h)
		} else {
			winners = append(winners, h)
		}
	}
	if len(winners) != 1 {
		t.Fatalf("%d Hubs bootstrapped a deployment", len(winners))
	}
	winners[0].giveKeys(others...)
	for _, h := range others {
		if _, err := os.Stat(filepath.Join(h.Dir, "root.key")); err == nil {
			t.Error("a Hub keeps the root key of a CA that never was")
		}
		h.Start("--generate", "--host", "127.0.0.1")
	}
	c.awaitMesh()
	if events := others[0].Events("--action", "ca.found"); len(events) != 1 {
		t.Errorf("founded: %v", events)
	}
}

func TestThreeHubsThatStartAtOnceSeedOnce(t *testing.T) {
	t.Parallel()
	c := plan(t).bootstrap()
	for i, h := range c.hubs {
		config := rig.Must(os.ReadFile(strings.TrimPrefix(h.Env[0], "SCOUT_HUB_CONFIG=")))
		config = fmt.Appendf(config, "token_ttl = '%dh'\n[[users]]\nname = 'user%d'\npassword_file = %q\n", i+2, i, write(t, password))
		h.Start("--config", write(t, string(config)))
	}
	c.awaitMesh()
	users, ttl := c.hubs[0].users(), c.hubs[0].settings()["token_ttl"]
	if len(users) != 1 || !slices.Contains([]string{"2h", "3h", "4h"}, ttl) {
		t.Fatalf("the users are %q, and token_ttl is %s", users, ttl)
	}
	for _, h := range c.hubs[1:] {
		if !slices.Equal(h.users(), users) || h.settings()["token_ttl"] != ttl {
			t.Errorf("another Hub has %q and %v", h.users(), h.settings())
		}
	}
	if events := slices.Concat(c.hubs[0].Events("--action", "user.add"), c.hubs[0].Events("--action", "settings.set")); len(events) != 2 {
		t.Errorf("seeded: %v", events)
	}
}

func TestAClusterRefusesToStartWithoutItsSecretOrItsKeys(t *testing.T) {
	t.Parallel()
	c := plan(t).bootstrap()
	h, foreign := c.hubs[1], &member{Hub: programs.NewHub(t).Init()}
	h.Start("--config", write(t, fmt.Sprintf("cluster_addr = %q", h.clusterAddr))).Wait().Fails(fault.Usage, "--cluster-secret-file")
	h.Start("--config", write(t, fmt.Sprintf("cluster_peer = [%q]", h.clusterAddr))).Wait().Fails(fault.Usage, "--cluster-addr")
	h.Start("--cluster-secret-file", write(t, "")).Wait().Fails(fault.Usage, "secret")
	short := strings.Repeat("s", 31)
	if refusal := h.Start("--cluster-secret-file", write(t, short+"\n")).Wait().Fails(fault.Usage, "at least 32"); strings.Contains(refusal.Stderr, short) {
		t.Error("the refusal shows the secret")
	}
	foreign.Start("--cluster-addr", h.clusterAddr, "--cluster-secret-file", c.secret).Wait().Fails(fault.Usage, "PostgreSQL")

	foreign.Start("--database", c.database, "--cluster-addr", h.clusterAddr, "--cluster-secret-file", c.secret).Wait().
		Fails(fault.LocalState, "lacks the key file")
	other := rig.Must(os.ReadFile(rig.Must(filepath.Glob(filepath.Join(foreign.Dir, "keys", "*.key")))[0]))
	for _, path := range rig.Must(filepath.Glob(filepath.Join(h.Dir, "keys", "*.key"))) { // the CA's, and the signer's
		rig.Check(os.WriteFile(path, other, 0o600))
		h.Start().Wait().Fails(fault.LocalState, "another key than the database names")
		c.hubs[0].giveKeys(h)
	}

	// One that refused is not waited for.
	if hubs := c.hubs[0].Serve().Do("ca", "status", "--json"); len(programs.JSON[authority](hubs).Hubs) != 1 {
		t.Errorf("listed as live: %s", hubs.Stdout)
	}
}

// authority is a part of `ca status`.
type authority struct {
	CA   string `json:"ca_fingerprint"`
	Hubs []struct{ Serials []string }
	CAs  []struct {
		Lacking []string `json:"hubs_lacking_key"`
	}
}

func (h *member) authority() authority {
	h.t.Helper()
	return programs.JSON[authority](h.Do("ca", "status", "--json"))
}
