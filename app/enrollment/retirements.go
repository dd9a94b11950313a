package enrollment

import (
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
)

// retirements remembers the last minute's retirements by the monotonic clock. Without it, a jump of the Hub's
// clock would make a request that was in flight look like a clone's.
type retirements struct {
	serials recent[pki.Serial, struct{}]
}

func (r *retirements) note(record *lineage.AgentRecord) {
	change, changed := record.Change()
	if !changed {
		return
	}
	for _, cert := range change.Moved {
		if cert.State == lineage.Retired {
			r.serials.put(cert.Serial, asOfNow(struct{}{}), lineage.Overlap)
		}
	}
}

func (r *retirements) recently(serial pki.Serial) bool {
	_, ok := r.serials.get(serial, lineage.Overlap)
	return ok
}
