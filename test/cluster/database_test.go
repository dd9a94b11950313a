package cluster

import (
	"context"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

const (
	takeWritersLock = `BEGIN; SELECT pg_advisory_xact_lock(x'73636f7574687562'::bigint)`
	takeBulkLock    = takeWritersLock + `; SELECT pg_advisory_xact_lock(x'73636f7574626967'::bigint)`
)

// session is a connection as the Hubs' user, which has run some SQL.
func (c *cluster) session(sql string) *pgx.Conn {
	conn := rig.Must(pgx.Connect(c.t.Context(), c.database))
	c.t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	rig.Must(conn.Exec(c.t.Context(), sql))
	return conn
}

func (h *member) use(database string) *member {
	h.Env = append(h.Env, "SCOUT_HUB_DATABASE="+database)
	return h
}

// awaitLeftOut waits until the balancer goes round twice without a Hub.
func (c *cluster) awaitLeftOut(h *member) {
	c.t.Helper()
	own, _ := served(h.EnrollAddr)
	others := 0
	rig.Eventually(c.t, "the balancer to leave a Hub out", func() bool {
		others++
		if cert, _ := served(c.front("7443")); cert.Equal(own) {
			others = 0
		}
		return others == 2*len(c.hubs)
	})
}

// enrollsAndRevokes is what ready promises.
func (h *member) enrollsAndRevokes() {
	h.t.Helper()
	h.Do("agent", "revoke", string(apply(h.Invite().Token).granted(h.t, h.EnrollAddr).id)).OK()
}

// A write fails after 20 s, so each one that succeeds here shows that the holder of the lock was ended.
func TestAHubThatStallsWithTheLockHoldsNobodyUp(t *testing.T) {
	t.Parallel()
	for name, stall := range map[string]func(c *cluster){
		"cut off while it starts": func(c *cluster) {
			network, observer := relay.New(c.t, c.postgres.Addr), c.session("SELECT")
			network.Delay(100 * time.Millisecond)
			c.hubs[1].use(strings.Replace(c.database, c.postgres.Addr, network.Addr, 1)).Start()
			rig.Eventually(c.t, "it to take the lock", func() (held bool) {
				rig.Check(observer.QueryRow(c.t.Context(), `SELECT EXISTS (SELECT 1 FROM pg_locks WHERE locktype = 'advisory')`).Scan(&held))
				return held
			})
			network.Silence()
		},
		"within a statement": func(c *cluster) {
			wire := c.session(takeWritersLock + "; SET LOCAL idle_in_transaction_session_timeout = '10s'").PgConn().Frontend()
			wire.Send(&pgproto3.Parse{Query: "SELECT"})
			wire.Send(&pgproto3.Bind{})
			wire.Send(&pgproto3.Execute{})
			rig.Check(wire.Flush())
		},
		"dripping": func(c *cluster) {
			conn := c.session(takeWritersLock + "; SET LOCAL idle_in_transaction_session_timeout = '10s'")
			go func() {
				for conn.Ping(context.Background()) == nil {
					time.Sleep(200 * time.Millisecond)
				}
			}()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := plan(t).bootstrap()
			well := c.hubs[0]
			well.Serve()
			stall(c)
			well.enrollsAndRevokes()
			if strings.Contains(well.Log(), "database_") {
				t.Error("the other Hub was not ready meanwhile")
			}
		})
	}
}

func TestARestoreKeepsTheLockAndCommandsThatReadDoNotNeedIt(t *testing.T) {
	t.Parallel()
	c := plan(t).bootstrap()
	h := c.hubs[0]
	h.Serve()
	restore := c.session(takeBulkLock)
	waiting := h.Command("token", "create").Start(t)
	c.hubs[1].Do("fingerprint").OK()
	time.Sleep(9 * time.Second) // any other holder would have been ended by now
	rig.Must(restore.Exec(t.Context(), "COMMIT"))
	waiting.Wait().OK()
	c.hubs[1].Do("backup", filepath.Join(t.TempDir(), "backup")).OK()
}

func TestAHubFollowsThePrimaryThroughASwitchover(t *testing.T) {
	t.Parallel()
	for name, stepDown := range map[string]func(c *cluster, network *relay.Relay){
		"the old primary becomes a standby":     func(c *cluster, _ *relay.Relay) { c.postgres.Demote() },
		"its open connections become read-only": func(c *cluster, _ *relay.Relay) { c.postgres.Set("default_transaction_read_only", "on") },
		"it goes silent":                        func(_ *cluster, network *relay.Relay) { network.Silence() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := plan(t).bootstrap()
			standby, network := c.postgres.Standby(), relay.New(t, c.postgres.Addr)
			hubs := []*member{
				c.hubs[0].use(strings.Replace(c.database, c.postgres.Addr, network.Addr+","+standby.Addr, 1)),
				c.hubs[1].use(strings.Replace(c.database, c.postgres.Addr, standby.Addr+","+network.Addr, 1)),
			}
			for _, h := range hubs {
				h.Serve()
				h.enrollsAndRevokes()
			}
			host := apply(hubs[0].Invite().Token).granted(t, hubs[0].EnrollAddr)
			link := host.link(t, hubs[1])

			stepDown(c, network)
			for _, h := range hubs {
				h.awaitWarning("database_read_only", http.StatusServiceUnavailable)
			}
			standby.Promote()
			for _, h := range hubs {
				h.awaitWell()
				h.enrollsAndRevokes()
			}
			if link.Alive().Err() != nil {
				t.Fatal("the switchover cut a Scout")
			}
			hubs[0].Do("agent", "revoke", string(host.id)).OK()
			rig.Eventually(t, "the other Hub to cut the Scout", func() bool { return link.Alive().Err() != nil })
			if agents := hubs[1].Agents(); len(agents) != 5 {
				t.Errorf("it lists %d of 5 agents", len(agents))
			}
		})
	}
}

func TestAHubSaysWhyPostgreSQLTakesNoWrites(t *testing.T) {
	t.Parallel()
	c := plan(t).bootstrap()
	h := c.hubs[0]
	h.Serve()
	for _, sickness := range []struct{ setting, sick, well, code, cause string }{
		{"default_transaction_read_only", "on", "off", "database_read_only", "read-only"},
		{"synchronous_standby_names", "absent", "", "database_locked", "synchronous standby"},
	} {
		c.postgres.Set(sickness.setting, sickness.sick)
		h.awaitWarning(sickness.code, http.StatusServiceUnavailable)
		h.Do("token", "create").Fails(fault.Unreachable, sickness.cause)
		if status := h.Do("ca", "status", "--json").OK().Stdout; !strings.Contains(status, sickness.code) {
			t.Errorf("ca status:\n%s", status)
		}
		c.postgres.Set(sickness.setting, sickness.well)
		h.awaitWell()
		h.enrollsAndRevokes()
	}
}

func TestAFrozenPostgreSQLIsNamedAndKeepsNobodyWaiting(t *testing.T) {
	t.Parallel()
	c := plan(t).bootstrap()
	h := c.hubs[0]
	h.Serve()
	request := apply(h.Invite().Token)

	thaw := c.postgres.Freeze()
	starting := c.hubs[1].Start()
	h.awaitWarning("database_unavailable", http.StatusServiceUnavailable)
	h.Do("agent", "list").Fails(fault.Unreachable, "does not answer", "frozen")
	// If each waited for the database's timeout, these would outlast the test's.
	left := 20
	rig.Eventually(t, "20 refusals", func() bool {
		if status, _ := request.post(h.EnrollAddr); status != http.StatusServiceUnavailable {
			t.Fatalf("enrollment answers %d", status)
		}
		left--
		return left == 0
	})
	starting.Wait().Fails(fault.Unreachable, "does not answer", "frozen")
	if strings.Contains(h.Log(), "EOF") {
		t.Error("the log speaks of EOF")
	}

	thaw()
	h.awaitWell()
	request.granted(t, h.EnrollAddr)
}

func TestPgBouncerWorksInSessionModeAndIsNamedInTransactionMode(t *testing.T) {
	t.Parallel()
	c := plan(t).bootstrap()
	pooled := c.postgres.PgBouncer(c.database, "transaction")
	c.hubs[0].use(pooled).Start().Wait().Fails(fault.Unreachable, "transaction mode", "pool_mode to session")
	programs.NewHub(t).Do("init", "--host", "127.0.0.1", "--database", c.postgres.PgBouncer(c.postgres.NewDatabase(t), "transaction")).
		Fails(fault.Unreachable, "transaction mode")

	h := c.hubs[1].use(c.postgres.PgBouncer(c.database, "session"))
	h.Serve()
	h.awaitWell()
	h.enrollsAndRevokes()
}
