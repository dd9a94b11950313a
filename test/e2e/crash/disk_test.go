package crash_test

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/programs"
)

// failEachStep breaks work at each of its steps, in each manner, and then starts the host again.
func (h *sharedHost) failEachStep(store store, prepare func(), work work) {
	for _, manner := range store.manners {
		var verbs []string
		for at := 1; ; at++ {
			prepare()
			disk := &faulty.Disk{FailAt: at, Manner: manner}
			err := h.live(disk, work)
			if !disk.Struck() {
				must(h.t, "with no fault", err)
				break
			}
			step := disk.Steps()[at-1]
			verbs = append(verbs, strings.Fields(step)[0])
			step += ", " + string(manner)
			if err != nil && fault.KindOf(err) != fault.LocalState {
				h.t.Errorf("%s: the error does not blame the disk: %v", step, err)
			}
			must(h.t, "the start after "+step, h.live(&faulty.Disk{}, start))
			for _, pattern := range []string{".journal", ".new-*", ".pending-*"} {
				if left, _ := filepath.Glob(h.program.File(pattern)); len(left) > 0 {
					h.t.Fatalf("the start after %s left %v", step, left)
				}
			}
		}
		h.t.Logf("%s: %d steps", manner, len(verbs))
		if slices.Sort(verbs); !slices.Equal(slices.Compact(verbs), []string{"remove", "rename", "sync", "write"}) {
			h.t.Errorf("%s: not every kind of step was failed: %v", manner, verbs)
		}
	}
	works(h.t, h.program, store)
}

func TestEnrollmentSurvivesEachWriteSyncAndRenameFailing(t *testing.T) {
	onEachStore(t, func(t *testing.T, store store) {
		hub := programs.StartHub(t)
		h, hosts := newHost(t, hub.Invite("--uses", "1000"), store.name), 0
		h.failEachStep(store, func() {
			must(t, "reset", h.live(&faulty.Disk{}, reset))
			hosts++
		}, enroll)
		// Each use of the token makes an agent, so a token of one use would have done each time.
		if agents := len(hub.Agents()); agents != hosts {
			t.Errorf("%d hosts took %d uses of the token", hosts, agents)
		}
	})
}

func TestRotationSurvivesEachWriteSyncAndRenameFailing(t *testing.T) {
	onEachStore(t, func(t *testing.T, store store) {
		hub := programs.StartHub(t)
		h := newHost(t, hub.Invite(), store.name)
		must(t, "enrollment", h.live(&faulty.Disk{}, enroll))
		h.Config.Token = ""
		h.failEachStep(store, func() {}, rotate)
		agrees(t, hub, h.program)
	})
}
