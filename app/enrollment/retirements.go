package enrollment

import (
	"maps"
	"sync"
	"time"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
)

// retirements remembers the last minute's retirements by the monotonic clock. Without it, a jump of the Hub's
// clock would make a request that was in flight look like a clone's.
type retirements struct {
	mu    sync.Mutex
	at    map[pki.Serial]time.Time
	swept time.Time
}

func (r *retirements) note(record *lineage.AgentRecord) {
	change, changed := record.Change()
	if !changed {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.at == nil {
		r.at = map[pki.Serial]time.Time{}
	}
	if time.Since(r.swept) > lineage.Overlap {
		r.swept = time.Now()
		maps.DeleteFunc(r.at, func(_ pki.Serial, at time.Time) bool { return time.Since(at) > lineage.Overlap })
	}
	for _, cert := range change.Moved {
		if cert.State == lineage.Retired {
			r.at[cert.Serial] = time.Now()
		}
	}
}

func (r *retirements) recently(serial pki.Serial) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	at, ok := r.at[serial]
	return ok && time.Since(at) <= lineage.Overlap
}
