//go:build compat

package compat

import (
	"strings"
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

func TestAReleaseReadsASealedKeyWithItsSignature(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		hub, scout := release.newHub(t).Init().Serve(), today(t).newScout(t)
		scout.Enroll(hub.Invite(), "--key-store", string(swtpm.StartBlank(t).Store("mode=sealed", "pcrs=7"))).OK()
		if !strings.Contains(read(t, scout.File("agent.key")), "Object-Signature:") {
			t.Fatal("the key has no signature")
		}
		scout.Bin = release.bin
		scout.Do("rotate").OK()
	})
}

func TestAHostWaitsForAReleasesHubToBeUpgraded(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		maker := swtpm.NewMaker(t)
		hub, scout, chip := release.newHub(t).Init().Serve("--tpm-roots", maker.RootsFile), today(t).newScout(t), maker.Start()
		scout.Enroll(hub.Invite("--require-tpm", "--name", "web-01"), "--key-store", string(chip.Store("pcrs=7"))).OK()
		chip.ExtendPCR(7)
		running := scout.Run("--recover-by-chip")
		rig.Eventually(t, "the host to name the cause", func() bool {
			return strings.Contains(scout.Do("status", "--json").Stdout, "cannot let a host back")
		})
		hub.Stop().OK()
		hub.Bin = scout.Bin
		hub.Serve()
		rig.Eventually(t, "its request", func() bool { return strings.Contains(hub.Do("agent", "requests").Stdout, "web-01") })
		hub.Do("agent", "approve", "web-01").OK()
		running.AwaitConnected(true)
	})
}
