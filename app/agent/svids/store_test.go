package svids_test

import (
	"bytes"
	"os"
	"testing"
	"time"

	"cyphers.example/scout/app/agent/svids"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/hubtest"
)

func TestEveryStepOfASaveMayFail(t *testing.T) {
	run(t, "shop", func(w *world) {
		for _, manner := range faulty.Manners() {
			for step := 1; ; step++ {
				old, disk := w.leaf("shop"), &faulty.Disk{FailAt: step, Manner: manner}
				w.UseDisk(disk)
				pass(time.Until(w.Status().Workloads[0].RenewAfter) + time.Minute)
				renewed := w.leaf("shop")
				w.set(hubtest.Faults{Down: true})
				w.reboot()
				// A disk that works again gets the new one. After a kill, the old one will do.
				if got := w.leaf("shop"); renewed.Equal(old) || !got.Equal(renewed) && (manner != faulty.Killed || !got.Equal(old)) {
					w.t.Fatalf("%s at step %d of %v: the certificate is lost", manner, step, disk.Steps())
				}
				w.set(hubtest.Faults{})
				if pass(2 * time.Minute); !disk.Struck() {
					if step < 4 {
						w.t.Fatalf("a save has only the steps %v", disk.Steps())
					}
					break
				}
			}
		}
	})
}

func TestAFullDiskWarnsAndBringsNothingWithdrawnBack(t *testing.T) {
	run(t, "logs shop", func(w *world) {
		w.Disk.SetFull(true)
		w.add(rule("more"))
		w.serves("logs more shop")
		w.warns(svids.NotStored)
		w.Disk.SetFull(false)
		pass(time.Minute)
		w.warns()
		w.Disk.SetFull(true)
		w.remove("logs")
		w.set(hubtest.Faults{Down: true})
		w.reboot()
		w.serves("")
	})
}

func TestADeletedOrDamagedFileIsWrittenAgain(t *testing.T) {
	run(t, "shop", func(w *world) {
		rig.OK(w.t, os.Remove(w.file()))
		w.set(hubtest.Faults{Down: true})
		pass(6 * time.Second)
		w.reboot()
		w.serves("shop")
		w.set(hubtest.Faults{})
		for _, damage := range [][2]string{{"}", ""}, {`"keys":["`, `"keys":["AAAA`}, {`"chain":"`, `"chain":"AAAA`}, {`"bundle":"e`, `"bundle":"f`}, {`"format":1`, `"format":2`}} {
			w.halt()
			content := rig.Must(os.ReadFile(w.file()))
			rig.OK(w.t, os.WriteFile(w.file(), bytes.Replace(content, []byte(damage[0]), []byte(damage[1]), 1), 0o600))
			issued := w.requests(hubtest.Certificate)
			w.start()
			pass(time.Second)
			if w.serves("shop"); issued() != 1 {
				w.t.Errorf("%q: %d new certificates", damage, issued())
			}
			w.warns()
		}
	})
}

func TestANewIdentityServesNothingOfTheOld(t *testing.T) {
	run(t, "shop", func(w *world) {
		ctx := w.t.Context()
		w.halt()
		old := rig.Must(os.ReadFile(w.file()))
		w.Config.Token = w.newToken()
		if rig.OK(w.t, w.Restart().Replace(ctx)); w.hasFile() {
			w.t.Error("the file outlived enroll --replace")
		}
		// An earlier release knows nothing of the file, and leaves it.
		rig.OK(w.t, os.WriteFile(w.file(), old, 0o600))
		w.set(hubtest.Faults{Down: true})
		w.start()
		if w.serves(""); w.hasFile() {
			w.t.Error("another agent's keys stay on the disk")
		}
		w.set(hubtest.Faults{})
		pass(time.Minute)
		w.serves("shop")
		w.halt()
		if rig.OK(w.t, w.Reset(ctx)); w.hasFile() || len(w.snapshot().SVIDs) > 0 {
			w.t.Error("something outlived reset")
		}
	})
}
