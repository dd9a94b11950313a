package crash_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/programs"
)

// The Hub's certificate, staple and policy are each seconds old here, so each must be backdated.
func TestAClockThatIsALittleOffWorksAndOneADayBehindIsBlamed(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	for _, skew := range []time.Duration{-50 * time.Minute, -30 * time.Second, 30 * time.Second, 50 * time.Minute} {
		h := newHost(t, hub.Invite(), "file")
		h.Skew.Store(int64(-24 * time.Hour))
		if err := h.live(&faulty.Disk{}, enroll); fault.KindOf(err) != fault.Trust || !strings.Contains(err.Error(), "this clock") {
			t.Fatalf("a day behind: %v", err)
		}
		h.Skew.Store(int64(skew))
		must(t, skew.String(), h.live(&faulty.Disk{}, func(ctx context.Context, scout *agent.Agent) error {
			must(t, "enrollment", enroll(ctx, scout))
			enrolled := scout.Status().Serial
			must(t, "a check", scout.Check(ctx))
			if status := scout.Status(); status.Serial != enrolled || len(status.Warnings) > 0 {
				t.Errorf("%s: it rotated unasked, or warns: %+v", skew, status)
			}
			must(t, "rotation", scout.Rotate(ctx, ""))
			return scout.Report(ctx, "alive", []byte("true"))
		}))
	}
}
