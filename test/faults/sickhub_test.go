package faults

import (
	"bytes"
	"database/sql"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	_ "modernc.org/sqlite"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// probedHub is a Hub on SQLite that serves its metrics.
type probedHub struct {
	*programs.Hub
	t                 *testing.T
	metrics, database string
}

func serveProbed(t *testing.T, hub *programs.Hub) probedHub {
	h := probedHub{hub, t, rig.FreeAddr(t), filepath.Join(hub.Dir, "hub.db")}
	hub.Env = append(hub.Env, "SCOUT_HUB_METRICS_ADDR="+h.metrics)
	hub.Init().Serve()
	h.awaitReady()
	return h
}

func (h probedHub) get(path string) (status int, body string) {
	reply, err := http.Get("http://" + h.metrics + path)
	rig.Check(err)
	defer reply.Body.Close()
	return reply.StatusCode, string(rig.Must(io.ReadAll(reply.Body)))
}

// awaitUnready waits until the metrics, the log and the probe all show a warning.
func (h probedHub) awaitUnready(code string) {
	h.t.Helper()
	rig.Eventually(h.t, "the warning "+code, func() bool {
		_, metrics := h.get("/metrics")
		status, _ := h.get("/readyz")
		return strings.Contains(metrics, `scout_hub_warning{code="`+code+`"} 1`) && strings.Contains(metrics, "\nscout_hub_ready 0\n") &&
			status == http.StatusServiceUnavailable && strings.Contains(h.Log(), code)
	})
}

func (h probedHub) awaitReady() {
	h.t.Helper()
	rig.Eventually(h.t, "the Hub to be ready", func() bool {
		status, _ := h.get("/readyz")
		return status == http.StatusOK
	})
}

func (h probedHub) recovers() {
	h.t.Helper()
	h.awaitReady()
	h.Do("agent", "revoke", h.Enroll().Status().AgentID).OK()
}

// sql runs a statement in a session that stays open.
func (h probedHub) sql(statement string) *sql.DB {
	db := rig.Must(sql.Open("sqlite", h.database+"?_pragma=busy_timeout(60000)"))
	db.SetMaxOpenConns(1)
	h.t.Cleanup(func() { _ = db.Close() })
	rig.Must(db.Exec(statement))
	return db
}

// checkpoint moves all data into the main file.
func (h probedHub) checkpoint() { rig.Check(h.sql("PRAGMA wal_checkpoint(TRUNCATE)").Close()) }

func TestAnIdleHubNoticesAFullDisk(t *testing.T) {
	withDisk(t, func(d disk) {
		hub := programs.NewHub(t)
		hub.Dir = filepath.Join(d.dir, "hub")
		h := serveProbed(t, hub)
		d.fill(0)
		h.awaitUnready("database_full")
		d.free()
		h.recovers()
	})
}

func TestAnIdleHubNoticesALockedFile(t *testing.T) {
	t.Parallel()
	h := serveProbed(t, programs.NewHub(t))
	other := h.sql("BEGIN IMMEDIATE")
	h.awaitUnready("database_locked")
	h.Do("token", "create").Fails(fault.Unreachable, "locked")
	if status := h.Do("ca", "status", "--json").OK().Stdout; !strings.Contains(status, "database_locked") {
		t.Errorf("ca status:\n%s", status)
	}
	rig.Check(other.Close())
	h.recovers()
}

func TestAnIdleHubNoticesADamagedFile(t *testing.T) {
	t.Parallel()
	h := serveProbed(t, programs.NewHub(t))
	h.Enroll()
	db := h.sql("PRAGMA wal_checkpoint(TRUNCATE)")
	var offset int64
	rig.Check(db.QueryRow(`SELECT (rootpage - 1) * 4096 FROM sqlite_schema WHERE name = 'certificates'`).Scan(&offset))
	rig.Check(db.Close())
	file, page := rig.Must(os.OpenFile(h.database, os.O_RDWR, 0)), make([]byte, 4096)
	defer file.Close()
	rig.Must(file.ReadAt(page, offset))

	rig.Must(file.WriteAt(bytes.Repeat([]byte{0xff}, len(page)), offset))
	h.awaitUnready("database_damaged")
	rig.Must(file.WriteAt(page, offset))
	h.recovers()
}

func TestAHubWhoseCAHasExpiredIsNotReady(t *testing.T) {
	t.Parallel()
	h := serveProbed(t, programs.NewHub(t).SetClock(0))
	h.SetClock(6 * span.Year)
	h.awaitUnready("ca_expired")
	h.SetClock(0)
	h.recovers()
}

func TestAHubWarnsOfAKeyFileThatARestartWouldMiss(t *testing.T) {
	t.Parallel()
	h := serveProbed(t, programs.NewHub(t).SetClock(0))
	keys := filepath.Join(h.Dir, "keys")
	warns := func() bool { return strings.Contains(h.Do("ca", "status", "--json").OK().Stdout, "key_missing") }
	rig.Check(os.Rename(keys, keys+".moved"))
	h.SetClock(2 * time.Minute) // keys are checked once a minute
	rig.Eventually(t, "a warning", warns)
	h.recovers()
	rig.Check(os.Rename(keys+".moved", keys))
	rig.Eventually(t, "the warning to end", func() bool { return !warns() })
}

func TestNothingIsAcknowledgedThatARestartWouldLose(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		harm func(h probedHub, older string)
		// keeps is set if a restart still has what came before, and saves if a backup does.
		keeps, saves bool
	}{
		"the file is deleted": {saves: true, harm: func(h probedHub, _ string) { rig.Check(os.Remove(h.database)) }},
		"the file is replaced": {saves: true, harm: func(h probedHub, older string) {
			rig.Check(os.Rename(filepath.Join(older, "hub.db"), h.database))
		}},
		"the file is overwritten": {harm: func(h probedHub, older string) {
			h.checkpoint()
			h.Invite()
			rig.Check(os.WriteFile(h.database, rig.Must(os.ReadFile(filepath.Join(older, "hub.db"))), 0o600))
		}},
		"the log is deleted":   {keeps: true, saves: true, harm: func(h probedHub, _ string) { rig.Check(os.Remove(h.database + "-wal")) }},
		"the log is emptied":   {harm: func(h probedHub, _ string) { rig.Check(os.Truncate(h.database+"-wal", 0)) }},
		"the index is deleted": {keeps: true, saves: true, harm: func(h probedHub, _ string) { rig.Check(os.Remove(h.database + "-shm")) }},
		"the directory is replaced": {harm: func(h probedHub, older string) {
			rig.Check(os.RemoveAll(h.Dir))
			rig.Check(os.Rename(older, h.Dir))
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := serveProbed(t, programs.NewHub(t))
			older := h.Dir + ".older"
			rig.Check(exec.Command("cp", "-a", h.Dir, older).Run())
			id := h.Enroll().Status().AgentID

			c.harm(h, older)
			if result := h.Do("agent", "revoke", id); result.Exit == 0 {
				t.Fatal("the revocation was acknowledged")
			}
			h.awaitUnready("database_replaced")
			if c.saves {
				file, restored := filepath.Join(t.TempDir(), "backup"), programs.NewHub(t)
				h.Do("backup", file).OK()
				restored.Do("restore", file).OK()
				if restored.Serve().Agent(id).Status != "active" {
					t.Error("the backup lacks the agent")
				}
			}
			if h.Kill(); c.keeps && h.Serve().Agent(id).Status != "active" {
				t.Error("the restart lost the agent")
			}
		})
	}
}

func TestAHubGoesOnOnceItsFileIsMovedBack(t *testing.T) {
	t.Parallel()
	h := serveProbed(t, programs.NewHub(t))
	id := h.Enroll().Status().AgentID
	rig.Check(os.Rename(h.database, h.database+".moved"))
	h.Do("agent", "revoke", id).Fails(fault.Unreachable)
	h.awaitUnready("database_replaced")
	rig.Check(os.Rename(h.database+".moved", h.database))
	h.awaitReady()
	h.Do("agent", "revoke", id).OK()
	if h.Kill(); h.Serve().Agent(id).Status != "revoked" {
		t.Error("the restart lost the revocation")
	}
}
