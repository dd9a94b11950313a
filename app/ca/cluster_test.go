package ca_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

var feature = cluster.Feature{Name: "the example", Level: cluster.Level}

// announceOld writes the row of a Hub of the first release, whose clock is off by some time.
func (h *authority) announceOld(off time.Duration) {
	ok(h.t, h.Store.Announce(h.t.Context(), ports.Node{ID: "old", Name: "old-hub", SeenAt: h.Now().Add(off)}))
}

func TestAFeatureWaitsForEveryLiveHub(t *testing.T) {
	h := newHub(t)
	ctx := t.Context()
	h.second()
	ok(t, h.Cluster.Require(ctx, feature))
	fails(t, h.Cluster.Require(ctx, cluster.Feature{Name: "a later one", Level: cluster.Level + 1}), fault.Usage, "a later one", "first (level", "second (level")
	h.announceOld(0)
	fails(t, h.Cluster.Require(ctx, feature), fault.Usage, "the example", "lack: old-hub (level 0)", "upgrade")
	ok(t, h.Store.Leave(ctx, "old"))
	ok(t, h.Cluster.Require(ctx, feature))
	ok(t, h.Store.Close())
	if h.Cluster.Require(ctx, feature) == nil {
		t.Error("the feature is allowed without the database")
	}
}

func TestAHubIsLiveWhileItAnnouncesItselfWhateverItsClockSays(t *testing.T) {
	t.Parallel()
	for name, off := range map[string]time.Duration{"behind": -span.Year, "right": 0, "ahead": span.Year} {
		t.Run(name, func(t *testing.T) {
			h := newHub(t)
			ctx := t.Context()
			ok(t, h.PrepareSigner(ctx, remote, "", nil))
			h.NoteBackup()
			for range 6 {
				h.announceOld(off)
				h.jump(time.Minute)
				fails(t, h.Cluster.Require(ctx, feature), fault.Usage, "old-hub")
				fails(t, h.SwitchSigner(ctx, remote), fault.Usage, "old-hub")
			}
			ok(t, h.Restart())
			h.jump(2 * time.Minute)
			fails(t, h.Cluster.Require(ctx, feature), fault.Usage, "old-hub")

			// Once it is found dead, it does not count after a restart either.
			h.jump(2 * time.Minute)
			ok(t, h.Restart())
			ok(t, h.Cluster.Require(ctx, feature))
			ok(t, h.SwitchSigner(ctx, remote))
		})
	}
}

// unreachable is a database whose documents cannot be read while down is set.
type unreachable struct {
	ca.Store
	down bool
}

func (u *unreachable) Document(ctx context.Context, name ports.DocumentName) (ports.Document, error) {
	if u.down {
		return ports.Document{}, errors.New("the database is unreachable")
	}
	return u.Store.Document(ctx, name)
}

func TestSilenceDuringAnOutageDoesNotMakeAHubDead(t *testing.T) {
	h := newHub(t)
	ctx, store := t.Context(), &unreachable{Store: h.Store}
	h.announceOld(0)
	hub := rig.Must(ca.Open(ctx, ca.Config{
		Store: store, Keys: h.Keys, Ring: h.Ring, Node: ports.Node{ID: "first"}, Now: h.Now, PKIURL: func(string) string { return "" },
	}))
	store.down = true
	if hub.Refresh(ctx) == nil {
		t.Fatal("there is no outage")
	}
	h.Skew.Add(int64(time.Hour))
	store.down = false
	ok(t, hub.Refresh(ctx))
	fails(t, hub.Cluster.Require(ctx, feature), fault.Usage, "old-hub")
}
