package faults

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

const ownMounts = "TEST_OWN_MOUNTS"

// disk is a small file system.
type disk struct {
	t   *testing.T
	dir string
}

// withDisk runs the test again in a mount namespace of its own, where it has a disk to fill.
func withDisk(t *testing.T, test func(disk)) {
	t.Parallel()
	if os.Getenv(ownMounts) != "" {
		d := disk{t, rig.ShortTempDir(t)}
		if err := syscall.Mount("tmpfs", d.dir, "tmpfs", 0, "size=16m"); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = syscall.Unmount(d.dir, syscall.MNT_DETACH) })
		test(d)
		return
	}
	rig.Need(t, "unshare")
	unshare := []string{"--mount"}
	if os.Getuid() != 0 {
		unshare = append(unshare, "--map-root-user")
	}
	if output, err := exec.Command("unshare", append(unshare, "true")...).CombinedOutput(); err != nil {
		t.Skipf("this user cannot have a mount namespace: %s", output)
	}
	again := exec.CommandContext(t.Context(), "unshare", append(unshare, os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")...)
	again.Env = append(os.Environ(), ownMounts+"=1")
	if output, err := again.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, output)
	}
}

// fill leaves only so many pages free.
func (d disk) fill(pages int) {
	d.t.Helper()
	filler := filepath.Join(d.dir, "filler")
	if err := os.WriteFile(filler, make([]byte, 17<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		d.t.Fatalf("filling the disk: %v", err)
	}
	if err := os.Truncate(filler, must(os.Stat(filler))(d.t).Size()-int64(pages*os.Getpagesize())); err != nil {
		d.t.Fatal(err)
	}
}

func (d disk) free() {
	d.t.Helper()
	if err := os.Remove(filepath.Join(d.dir, "filler")); err != nil {
		d.t.Fatal(err)
	}
}

func TestAHostsDiskThatFillsAtAnyStepLosesNothing(t *testing.T) {
	withDisk(t, func(d disk) {
		hub := programs.StartHub(t)
		for pages, done := 0, false; !done; pages++ {
			scout, invitation := programs.NewScout(t), hub.Invite()
			scout.Dir = filepath.Join(d.dir, invitation.ID)
			done = true
			for _, step := range []func() programs.Result{
				func() programs.Result { return scout.Enroll(invitation) },
				func() programs.Result { return scout.Do("rotate") },
			} {
				d.fill(pages)
				if result := step(); result.Exit != 0 || pages == 0 {
					result.Fails(fault.LocalState, "no space", "hint:")
					done = false
				}
				d.free()
				step().OK()
			}
			scout.Run()
			hub.AwaitConnected(scout.Status().AgentID, true)
			scout.Stop().OK()
		}
	})
}

func TestARunningScoutWaitsOutAFullDisk(t *testing.T) {
	withDisk(t, func(d disk) {
		hub := programs.StartHub(t)
		scout := programs.NewScout(t)
		scout.Dir = filepath.Join(d.dir, "scout")
		scout.Enroll(hub.Invite()).OK()
		before := scout.Status()

		d.fill(0)
		scout.Run()
		hub.AwaitConnected(scout.AwaitConnected(true).AgentID, true)
		scout.Do("rotate").Fails(fault.LocalState, "no space")
		if now := scout.Status(); now.Serial != before.Serial || !now.Connected {
			t.Errorf("after the failed rotation: %+v", now)
		}
		d.free()
		scout.Do("rotate").OK()
		rig.Eventually(t, "Scout to be well again", func() bool {
			now := scout.Status()
			return now.Serial != before.Serial && now.Connected && len(now.Warnings) == 0
		})
	})
}

func TestAHubWaitsOutAFullDisk(t *testing.T) {
	withDisk(t, func(d disk) {
		hub := programs.NewHub(t)
		hub.Dir = filepath.Join(d.dir, "hub")
		hub.Init().Serve()
		old, newcomer, invitation := hub.Connect(), programs.NewScout(t), hub.Invite()
		before := old.Status()

		d.fill(0)
		newcomer.Enroll(invitation).Fails(fault.Unreachable, "try again")
		old.Do("rotate").Fails(fault.Unreachable, "try again")
		hub.Do("token", "create").Fails(fault.Unreachable)
		if !strings.Contains(hub.Log(), "is full") {
			t.Error("the Hub's log does not say that the disk is full")
		}
		if now := old.Status(); now.Serial != before.Serial || !now.Connected {
			t.Errorf("a connected Scout was upset: %+v", now)
		}

		d.free()
		newcomer.Enroll(invitation).OK()
		old.Do("rotate").OK()
		hub.Kill()
		hub.Serve()
		for _, scout := range []*programs.Scout{old, newcomer} {
			if status := scout.Status(); hub.Agent(status.AgentID).Serial != status.Serial {
				t.Errorf("the Hub lost the certificate %s", status.Serial)
			}
		}
	})
}
