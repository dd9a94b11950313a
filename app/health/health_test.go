package health

import (
	"context"
	"testing"
	"time"

	"cyphers.example/scout/ports"
)

type probe struct{ err error }

func (p *probe) Probe(context.Context) error { return p.err }

func TestOnlyAFailedWriteCountsAsAFailingDatabase(t *testing.T) {
	database := &probe{ports.ErrReadOnly}
	m := &Monitor{Database: database, Clock: &Clock{Store: &clocks{database: time.Hour}, System: time.Now}}
	if m.Check(t.Context()); !m.DatabaseFailing() {
		t.Error("a read-only database is not failing")
	}
	database.err = nil
	if m.Check(t.Context()); m.DatabaseFailing() || m.Ready() == nil {
		t.Errorf("with only a wrong clock, failing is %t and ready is %v", m.DatabaseFailing(), m.Ready())
	}
}
