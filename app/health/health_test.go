package health

import (
	"context"
	"testing"
	"testing/synctest"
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

// frozen ignores its context, as a call into a frozen disk does.
type frozen chan struct{}

func (f frozen) Probe(context.Context) error {
	<-f
	return nil
}

func TestAHubIsNotReadyWhileItsCheckIsStuck(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := make(frozen)
		m := &Monitor{Database: disk, Clock: &Clock{System: time.Now}}
		go m.Check(t.Context())
		if time.Sleep(time.Minute); m.Ready() == nil || !m.DatabaseFailing() {
			t.Error("the Hub looks well")
		}
		close(disk)
		if synctest.Wait(); m.Ready() != nil || m.DatabaseFailing() {
			t.Errorf("after the disk has thawed: %v", m.Ready())
		}
	})
}
