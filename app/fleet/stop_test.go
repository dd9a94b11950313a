package fleet

import (
	"context"
	"crypto/x509"
	"iter"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// slow is a store and a bus whose writes and sends take a second, whatever their context says.
type slow struct {
	Store
	ports.Bus
	running, finished atomic.Int64
}

func (s *slow) work() error {
	s.running.Add(1)
	time.Sleep(time.Second)
	s.running.Add(-1)
	s.finished.Add(1)
	return nil
}

func (s *slow) PutReport(context.Context, identity.AgentID, ports.Report) error { return s.work() }
func (s *slow) Send(identity.AgentID, message.Command) error                    { return s.work() }
func (s *slow) Record(context.Context, ...audit.Event) error                    { return nil }
func (s *slow) Connected(agent identity.AgentID) bool                           { return agent == "connected" }

func (s *slow) Members(context.Context, ports.AgentFilter) iter.Seq2[ports.RegistryEntry, error] {
	return func(yield func(ports.RegistryEntry, error) bool) {
		_ = yield(ports.RegistryEntry{Agent: lineage.Agent{ID: "connected"}}, nil) && yield(ports.RegistryEntry{Agent: lineage.Agent{ID: "off"}}, nil)
	}
}

func TestRunWaitsForTheReportsInProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &slow{}
		s := New(Config{Store: store, Authority: oneCA{ca: &x509.Certificate{}}, Now: time.Now, Settings: func() (none settings.Settings) { return none }})
		report := func() { s.Report(t.Context(), "a", "kind", []byte("1"), func(message.ReportAck) {}) }
		report()
		report()
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		if s.Run(ctx); store.finished.Load() != 2 {
			t.Errorf("Run returned with %d of 2 reports stored", store.finished.Load())
		}
		report()
		if synctest.Wait(); store.running.Load() > 0 {
			t.Error("a report started after Run had returned")
		}
	})
}

func TestACommandThatIsAbandonedWaitsForItsSends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hub := &slow{}
		s := New(Config{Store: hub, Bus: hub, Now: time.Now})
		for outcome, err := range s.Command(t.Context(), audit.Origin{}, CommandRequest{Name: message.Ping, All: true, Timeout: span.Span(time.Second / 2)}) {
			if err != nil || outcome.Agent != "off" || hub.running.Load() != 1 {
				t.Fatalf("got %+v, %v, with %d sends in progress", outcome, err, hub.running.Load())
			}
			break
		}
		if hub.running.Load() > 0 {
			t.Error("a send outlived the command")
		}
	})
}
