package svids_test

import (
	"context"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/pki"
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

func TestAHostMovesToANewCAThatARequestForWorkloadsShows(t *testing.T) {
	run(t, "shop", func(w *world) {
		w.change(func() {
			rig.OK(w.t, w.hub.PrepareCA(w.t.Context(), setup.Operator, pki.EncodeCertificates(w.hub.NextCA()...), nil))
			w.hub.NoteBackup()
			rig.OK(w.t, w.hub.SwitchCA(w.t.Context(), setup.Operator))
		})
		w.add(rule("logs"))
		if w.serves("logs shop"); w.Status().Pins != w.hub.Pins() {
			w.t.Error("the host waits for its next check")
		}
	})
}
