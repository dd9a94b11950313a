package sqlstore

import (
	"errors"
	"path/filepath"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"cyphers.example/scout/ports"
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
