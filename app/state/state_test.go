package state_test

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/ports"
)

func openStore(t *testing.T) *sqlstore.Store {
	store, err := sqlstore.Open(t.Context(), filepath.Join(t.TempDir(), "hub.db"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func openCount(t *testing.T, store ports.Documents) *state.Document[int] {
	doc, err := state.Open(t.Context(), store, "count", func() int { return 0 })
	if err != nil {
		t.Fatal(err)
	}
	return doc
}

func TestConcurrentSeedsAndEditsLoseNothing(t *testing.T) {
	store := openStore(t)
	var seeds atomic.Int64
	var editors sync.WaitGroup
	for range 20 {
		doc := openCount(t, store)
		editors.Go(func() {
			seeded, seedErr := doc.Seed(t.Context(), 100)
			if seeded {
				seeds.Add(1)
			}
			err := doc.Update(t.Context(), func(count *int) ([]audit.Event, error) { *count++; return nil, nil })
			if err := errors.Join(seedErr, err); err != nil {
				t.Error(err)
			}
		})
	}
	editors.Wait()
	if got := openCount(t, store).Get(); got != 120 || seeds.Load() != 1 {
		t.Errorf("the count is %d after %d seeds", got, seeds.Load())
	}
}

// flakyCounter is a change counter whose database can be unreachable.
type flakyCounter struct {
	ports.Documents
	changes atomic.Int64
	down    atomic.Bool
}

func (c *flakyCounter) Changes(context.Context) (int64, error) {
	if c.down.Load() {
		return 0, errors.New("down")
	}
	return c.changes.Load(), nil
}

func TestFollowersRunAfterAChangeAnOutageOrTheirOwnFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var store flakyCounter
		var runs atomic.Int64
		var failOnce atomic.Bool
		watch := state.NewWatch(&store)
		watch.Follow(func(ctx context.Context) error { <-ctx.Done(); return nil }) // a device that hangs
		watch.Follow(func(context.Context) error {
			if failOnce.Swap(false) {
				return errors.New("not yet")
			}
			return nil
		}, func(context.Context) error { runs.Add(1); return nil })
		go watch.Run(t.Context())
		for _, step := range []struct {
			what string
			do   func()
			runs int64
		}{
			{"the start", func() {}, 1},
			{"nothing", func() {}, 0},
			{"a change", func() { store.changes.Add(1) }, 1},
			{"an outage", func() { store.down.Store(true) }, 0},
			{"its end", func() { store.down.Store(false) }, 1},
			{"another outage", func() { store.down.Store(true) }, 0},
			{"a failover that lost a change", func() { store.changes.Add(-1); store.down.Store(false) }, 1},
			{"a failure", func() { failOnce.Store(true); store.changes.Add(1) }, 2},
		} {
			step.do()
			time.Sleep(900 * time.Millisecond)
			if got := runs.Swap(0); got != step.runs || watch.Unreachable() != store.down.Load() || !watch.Polling() {
				t.Errorf("after %s: %d runs, down %t", step.what, got, watch.Unreachable())
			}
		}
	})
}

// replica is a database that can be replaced under a running Hub.
type replica struct {
	ports.Documents
	afterRead func() // runs once
}

func (r *replica) Document(ctx context.Context, name ports.DocumentName) (ports.Document, error) {
	doc, err := r.Documents.Document(ctx, name)
	if hook := r.afterRead; hook != nil {
		r.afterRead = nil
		hook()
	}
	return doc, err
}

func set(t *testing.T, doc *state.Document[int], values ...int) {
	t.Helper()
	for _, value := range values {
		if err := doc.Update(t.Context(), func(count *int) ([]audit.Event, error) { *count = value; return nil, nil }); err != nil {
			t.Fatal(err)
		}
	}
}

func TestEditsCountAfterAFailoverLostTheLatestVersions(t *testing.T) {
	database, standby := &replica{Documents: openStore(t)}, openStore(t)
	editor, follower := openCount(t, database), openCount(t, database)
	expect := func(want int) {
		t.Helper()
		if err := follower.Refresh(t.Context()); err != nil || editor.Get() != want || follower.Get() != want {
			t.Errorf("the editor has %d and the follower %d (%v), want %d", editor.Get(), follower.Get(), err, want)
		}
	}
	set(t, editor, 1, 2, 3)
	expect(3)
	database.Documents = standby
	expect(3) // an empty database is one that is yet to be restored
	set(t, openCount(t, standby), 1)
	set(t, editor, 7)
	expect(7)
}

func TestASlowReadDoesNotUndoALaterEdit(t *testing.T) {
	database := &replica{Documents: openStore(t)}
	doc := openCount(t, database)
	set(t, doc, 1)
	database.afterRead = func() { set(t, doc, 2) }
	if err := doc.Refresh(t.Context()); err != nil || doc.Get() != 2 {
		t.Errorf("got %d (%v)", doc.Get(), err)
	}
}
