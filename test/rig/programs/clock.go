package programs

import (
	"encoding/json"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// SetClock offsets the Hub's clock from this machine's. Call it before Start, if only with 0. A later
// call makes the clock of the running Hub jump, within about 100 ms.
func (h *Hub) SetClock(offset time.Duration) *Hub {
	h.t.Helper()
	dir, err := buildOffsetHub()
	if err != nil {
		h.t.Fatal(err)
	}
	file := h.Dir + ".clock"
	if h.Bin != dir {
		h.Bin, h.Env = dir, append(h.Env[:len(h.Env):len(h.Env)], "TEST_CLOCK_FILE="+file)
	}
	if err := os.WriteFile(file, []byte(offset.String()), 0o644); err != nil {
		h.t.Fatal(err)
	}
	return h
}

// buildOffsetHub builds scout-hub with one more file, so that the shipped program needs no hook for tests.
var buildOffsetHub = sync.OnceValues(func() (string, error) {
	return buildInto("-clock", func(root, dir string) ([]string, error) {
		overlay, _ := json.Marshal(map[string]map[string]string{"Replace": {
			filepath.Join(root, "cmd/scout-hub/offset_clock.go"): filepath.Join(root, "test/rig/programs/testdata/offset_clock.go"),
		}})
		file := filepath.Join(dir, "overlay.json")
		return []string{"-overlay", file, "./cmd/scout-hub"}, os.WriteFile(file, overlay, 0o644)
	})
})
