package cluster

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
)

func TestTheGuideTakesALiveHubFromSQLiteToACluster(t *testing.T) {
	t.Parallel()
	rig.Need(t, "openssl", "tar", "curl")
	page, c, work := manual.Open(t, guide), plan(t), t.TempDir()
	first, second, third := c.hubs[0], c.hubs[1], c.hubs[2]
	on := func(h *programs.Hub) manual.Shell {
		return manual.Shell{T: t, Dir: work, Env: append([]string{"SCOUT_HUB_DATA_DIR=" + h.Dir}, h.Env...), Replace: map[string]string{
			"postgres://scout:PASSWORD@db.example.org/scout": c.database, "/etc/scout-hub/cluster.secret": c.secret,
			"ssh 10.0.0.1 tar -C /var/lib/scout-hub": "tar -C " + first.Dir, "/var/lib/scout-hub-new": first.Dir, "/var/lib/scout-hub": h.Dir,
			"10.0.0.1:9465": strings.Replace(h.EnrollAddr, c.ports["7443"], c.ports["9465"], 1),
		}}
	}
	page.Run(on(programs.NewHub(t)), "The first Hub")                                                      // on a database of its own
	postgres.Exec(t, c.postgres.AdminURL(), "CREATE USER manager CREATEDB CREATEROLE PASSWORD 'PASSWORD'") // no superuser
	postgres.Exec(t, "postgres://manager:PASSWORD@"+c.postgres.Addr+"/postgres", strings.Split(strings.TrimSpace(c.block("sql")), "\n")...)
	c.database = "postgres://scout:PASSWORD@" + c.postgres.Addr + "/scout"
	first.Env = first.Env[:1] // its directory remembers the database
	second.Env[1], third.Env[1] = "SCOUT_HUB_DATABASE="+c.database, "SCOUT_HUB_DATABASE="+c.database

	// The lone Hub has the address that the balancer takes over.
	lone := programs.NewHub(t)
	lone.EnrollAddr, lone.NATSAddr, lone.PKIAddr = c.front("7443"), c.front("4222"), c.front("8443")
	lone.Init().Serve()
	untouched, rotated, revoked, unspent := lone.Connect(), lone.Connect(), lone.Enroll(), lone.Invite()
	before := untouched.Status()
	lone.Do("agent", "revoke", revoked.Status().AgentID).OK()
	allCarryOn := func(scouts ...*programs.Scout) {
		t.Helper()
		for _, scout := range scouts {
			third.Do("agent", "command", scout.Status().AgentID, "ping", "--timeout", rig.Timeout.String()).OK()
		}
	}

	page.Step(on(lone), "Moving from SQLite", 1).OK()
	rotated.Do("rotate").OK()
	later := lone.Connect()
	lone.Stop().OK()
	page.Step(on(first.Hub), "Moving from SQLite", 2).OK()
	page.Run(on(first.Hub), "Config")
	first.Serve()
	c.balance()

	for i, h := range c.hubs[1:] {
		rig.Check(os.Mkdir(h.Dir, 0o700))
		page.Step(on(h.Hub), "Adding a node", 1).OK()
		h.Serve()
		h.awaitPeers(i + 1)
	}
	listed := page.Step(on(third.Hub), "Adding a node", 2).OK().Stdout
	for _, h := range c.hubs {
		if cert, _ := served(h.EnrollAddr); !strings.Contains(listed, cert.SerialNumber.Text(16)) {
			t.Errorf("the Hub at %s is not in:\n%s", h.EnrollAddr, listed)
		}
	}
	third.AwaitConnected(later.Status().AgentID, true) // the backup lacks it
	allCarryOn(untouched, rotated, later)
	if after := untouched.Status(); after.Serial != before.Serial || after.AgentID != before.AgentID {
		t.Errorf("a Scout was %+v, and is %+v", before, after)
	}
	if databases := rig.Must(filepath.Glob(filepath.Join(first.Dir, "*.db"))); len(databases) > 0 {
		t.Errorf("it still has %s", databases)
	}
	revoked.Do("rotate").Fails(fault.Denied, "revoked")
	programs.NewScout(t).Enroll(unspent).Fails(fault.Denied, "revoked")

	c.step("a new secret, and a restart node by node", func() {
		page.Run(on(first.Hub), "Config")
		for i, h := range c.hubs {
			h.Stop().OK()
			h.Start()
			page.Run(on(h.Hub), "Upgrading node by node")
			h.awaitProbe(http.StatusOK)
			h.awaitPeers(i)
			if i < 2 {
				third.awaitPeers(1 - i)
			}
			c.awaitBalanced(h)
			untouched.Do("rotate").OK()
		}
		allCarryOn(untouched, rotated, later)
	})
	for _, agent := range second.Agents() {
		if len(agent.Flags) > 0 {
			t.Errorf("flagged: %+v", agent)
		}
	}
}
