package sqlstore

import (
	"context"
	"errors"
	"net"
	"path/filepath"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
)

func TestAProbeThatGetsThroughStillReportsThePoolerThatAnotherCallMet(t *testing.T) {
	s, err := Open(t.Context(), filepath.Join(t.TempDir(), "hub.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	if err := s.Probe(t.Context()); err != nil {
		t.Fatal(err)
	}
	met := s.explain(&pgconn.PgError{Code: "42P05"})
	if err := s.Probe(t.Context()); !errors.Is(err, ports.ErrPooler) {
		t.Errorf("after %q, the probe gives %v", met, err)
	}
}

// A lock on the probe's own table stands in for a Hub that is too busy to read the answer in time.
func TestALateProbeClosesOnlySilentConnectionsWhileOthersAreAnswered(t *testing.T) {
	t.Parallel()
	server := postgres.Start(t)
	server.Set("fsync", "off") // a write must finish within the probe's time, however busy the disk is
	database := server.NewDatabase(t)
	s, other := rig.Must(Open(t.Context(), database)), rig.Must(pgx.Connect(t.Context(), database))
	defer s.Close()
	defer other.Close(t.Context())
	silent := rig.Must(s.scans.Conn(t.Context()))
	defer silent.Close()
	rig.Must(other.Exec(t.Context(), "BEGIN; LOCK TABLE migrations"))

	probed := make(chan error, 1)
	go func() { probed <- s.Probe(t.Context()) }()
	rig.Eventually(t, "the probe to wait", func() (waits bool) {
		rig.OK(t, other.QueryRow(t.Context(), "SELECT EXISTS (SELECT FROM pg_locks WHERE NOT granted)").Scan(&waits))
		return waits
	})
	dialled := rig.Must(s.sockets.record(func(context.Context, string, string) (net.Conn, error) {
		conn, _ := net.Pipe()
		return conn, nil
	})(t.Context(), "", ""))
	// The only write comes before the probe's own, which is late too.
	rig.OK(t, s.writeAll(t.Context(), countChange))
	for ; len(probed) == 0; time.Sleep(10 * time.Millisecond) {
		rig.Must(s.Changes(t.Context()))
	}
	rig.OK(t, <-probed)
	if silent.PingContext(t.Context()) == nil {
		t.Error("a connection that had no answer meanwhile is still open")
	}
	if dialled.SetDeadline(time.Time{}) != nil {
		t.Error("a connection that was dialled meanwhile is closed")
	}
}

func TestACommitThatChangesNothingDoesNotShowThatWritesWork(t *testing.T) {
	t.Parallel()
	server := postgres.Start(t)
	s := rig.Must(Open(t.Context(), server.NewDatabase(t)))
	defer s.Close()
	server.Set("synchronous_standby_names", "absent")
	rig.Eventually(t, "writes to stall", func() bool { return s.Probe(t.Context()) != nil })
	s.condition.writes.set(nil)

	probed, nothing := make(chan error, 1), do("DELETE FROM migrations WHERE version = 0")
	go func() { probed <- s.Probe(t.Context()) }()
	commits := 0
	for ; len(probed) == 0; time.Sleep(10 * time.Millisecond) {
		if s.writeAll(t.Context(), nothing) == nil && s.write(t.Context(), func(tx *transaction) error { return tx.execAll(nothing) }) == nil {
			commits++
		}
	}
	if err := <-probed; err == nil || commits == 0 {
		t.Errorf("beside %d empty commits of each kind, the probe gives %v", commits, err)
	}
}
