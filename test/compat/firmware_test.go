//go:build compat

package compat

import (
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

// One host is upgraded before its firmware, and so can tell the Hub its selection. The other gets both at once.
func TestHostsThatAReleaseEnrolledComeBackByTheirChips(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		maker := swtpm.NewMaker(t)
		oldHub := release.newHub(t).Init().Serve("--tpm-roots", maker.RootsFile)
		enroll := func(name string) (*programs.Scout, *swtpm.TPM) {
			chip, older, newer := maker.Start(), release.newScout(t), today(t).newScout(t)
			older.Enroll(oldHub.Invite("--require-tpm", "--name", name), "--key-store", string(chip.Store("pcrs=7"))).OK()
			newer.Dir = older.Dir
			return newer, chip
		}
		early, earlyChip := enroll("early")
		late, lateChip := enroll("late")
		oldHub.Stop().OK()
		hub := oldHub
		hub.Bin = early.Bin
		hub.Serve()

		id := early.Run("--recover-by-chip").AwaitConnected(true).AgentID
		rig.Eventually(t, "the Hub to know the selection", func() bool {
			return len(programs.JSON[struct{ PCRs []int }](hub.Do("agent", "show", id, "--json")).PCRs) == 1
		})
		early.Stop().OK()
		earlyChip.ExtendPCR(7)
		lateChip.ExtendPCR(7)
		early.Run("--recover-by-chip")
		late.Run("--recover-by-chip")
		type request struct {
			Digest string `json:"pcr_digest"`
		}
		var requests []request
		rig.Eventually(t, "both requests", func() bool {
			requests = programs.JSON[struct{ Requests []request }](hub.Do("agent", "requests", "--json")).Requests
			return len(requests) == 2
		})
		hub.Do("agent", "approve", "--pcrs", requests[0].Digest, "--for", "1h").OK()
		if back := early.AwaitConnected(true).AgentID; back != id {
			t.Errorf("%s came back as %s", id, back)
		}
		hub.Do("agent", "approve", "late").OK()
		late.AwaitConnected(true)
	})
}
