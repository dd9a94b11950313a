package ca_test

import (
	"context"
	"errors"
	"testing"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/hubtest"
)

// heldUp times out on the first announcements, as it would behind a Hub that has stalled with the writers' lock.
type heldUp struct {
	*hubtest.Store
	timeouts int
}

func (s *heldUp) Announce(ctx context.Context, node ports.Node) error {
	if s.timeouts--; s.timeouts >= 0 {
		return ports.ErrUnavailable
	}
	return s.Store.Announce(ctx, node)
}

func TestAStartOutlastsAStalledHubButNotALostDatabase(t *testing.T) {
	h := hubtest.Start(t)
	for timeouts, want := range map[int]error{2: nil, 100: ports.ErrUnavailable} {
		_, err := ca.Open(t.Context(), ca.Config{
			Store: &heldUp{h.Store, timeouts}, Keys: h.Keys, Ring: h.Ring, Node: ports.Node{ID: "second"}, Now: h.Now,
			PKIURL: func(host string) string { return "http://" + host },
		})
		if !errors.Is(err, want) {
			t.Errorf("after %d timeouts: %v, want %v", timeouts, err, want)
		}
	}
}
