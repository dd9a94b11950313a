package svids_test

import (
	"context"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

func TestARotationOfTheHostFailsNoRequestForAToken(t *testing.T) {
	run(t, "shop", func(w *world) {
		var rotated atomic.Bool
		w.set(hubtest.Faults{Delay: func(ctx context.Context, _ hubtest.Route) {
			if !rotated.Swap(true) { // the token's connection has just been made
				rig.Check(w.Rotate(ctx, ""))
			}
		}})
		before := w.Status().Serial
		if _, err := w.token("db"); err != nil || w.Status().Serial == before {
			w.t.Fatalf("the host had %s, has %s, and the token: %v", before, w.Status().Serial, err)
		}
	})
}
