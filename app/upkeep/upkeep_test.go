package upkeep

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
)

const (
	hour = span.Span(time.Hour)
	day  = span.Span(span.Day)
)

var alice = audit.Origin{Actor: "alice"}

func newStore(t *testing.T) *sqlstore.Store {
	store, err := sqlstore.Open(t.Context(), filepath.Join(t.TempDir(), "hub.db"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func open(t *testing.T, store Store, given Values) *Service {
	s, err := Open(t.Context(), Config{Store: store, Now: time.Now, Given: given})
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func details(t *testing.T, s *Service, action audit.Action) (all []string) {
	for event, err := range s.Events(t.Context(), audit.Filter{Action: action}) {
		if err != nil {
			t.Fatal(err)
		}
		all = append(all, event.Detail)
	}
	return all
}

func TestConfigSeedsSettingsOnceAndIsThenOverruledAloud(t *testing.T) {
	store := newStore(t)
	open(t, store, nil) // gives none, so it must not use up the seeding
	first := open(t, store, Values{"cert_lifetime": hour})
	if first.Settings().CertLifetime != hour || len(first.Warnings()) > 0 {
		t.Fatalf("%+v, %v", first.Settings(), first.Warnings())
	}
	second := open(t, store, Values{"cert_lifetime": day, "token_ttl": hour})
	warnings := second.Warnings()
	if second.Settings() != first.Settings() || len(warnings) != 1 || !strings.Contains(warnings[0].Hint, "settings set cert_lifetime 1d") {
		t.Fatalf("%+v, %v", second.Settings(), warnings)
	}
	if _, err := second.Set(t.Context(), alice, Values{"cert_lifetime": day}); err != nil || len(second.Warnings()) > 0 {
		t.Errorf("after following the hint: %v, %v", err, second.Warnings())
	}
	if got, want := details(t, second, "settings.set"), []string{"cert_lifetime from 47d to 1h", "cert_lifetime from 1h to 1d"}; !slices.Equal(got, want) {
		t.Errorf("audited %q", got)
	}
}

func TestOneBadSettingChangesNone(t *testing.T) {
	store := newStore(t)
	s := open(t, store, nil)
	for _, bad := range []Values{{"cert_lifetime": day, "token_ttl": 0}, {"cert_lifetime": day, "users": day}} {
		if _, err := s.Set(t.Context(), alice, bad); fault.KindOf(err) != fault.Usage {
			t.Errorf("set %v: %v", bad, err)
		}
		if _, err := Open(t.Context(), Config{Store: store, Now: time.Now, Given: bad}); fault.KindOf(err) != fault.Usage {
			t.Errorf("given %v: %v", bad, err)
		}
	}
	if got := open(t, store, nil).Settings(); got != settings.Defaults() {
		t.Errorf("%+v", got)
	}
}

func TestEventsGoOnceTheyPassTheRetentionOfTheMoment(t *testing.T) {
	store := newStore(t)
	s := open(t, store, nil)
	for _, age := range []time.Duration{400 * span.Day, 2 * span.Day, time.Hour} {
		if err := store.Record(t.Context(), alice.Did("test", time.Now().Add(-age), "%s", span.Span(age))); err != nil {
			t.Fatal(err)
		}
	}
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { s.Run(ctx) })

	rig.Eventually(t, "the first sweep", func() bool { return slices.Equal(details(t, s, "test"), []string{"2d", "1h"}) })
	if _, err := s.Set(t.Context(), alice, Values{"audit_retention": day}); err != nil {
		t.Fatal(err)
	}
	rig.Eventually(t, "the shorter retention", func() bool { return slices.Equal(details(t, s, "test"), []string{"1h"}) })
}
