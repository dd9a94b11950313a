package sqlstore

import (
	"errors"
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
	database := postgres.Start(t).NewDatabase(t)
	s, other := rig.Must(Open(t.Context(), database)), rig.Must(pgx.Connect(t.Context(), database))
	defer s.Close()
	defer other.Close(t.Context())
	silent := rig.Must(s.scans.Conn(t.Context()))
	defer silent.Close()
	rig.Must(other.Exec(t.Context(), "BEGIN; LOCK TABLE migrations"))

	probed := make(chan error, 1)
	go func() { probed <- s.Probe(t.Context()) }()
	for ; len(probed) == 0; time.Sleep(10 * time.Millisecond) {
		rig.Must(s.Changes(t.Context()))
		rig.OK(t, s.writeAll(t.Context(), countChange))
	}
	rig.OK(t, <-probed)
	if silent.PingContext(t.Context()) == nil {
		t.Error("a connection that had no answer meanwhile is still open")
	}
}
