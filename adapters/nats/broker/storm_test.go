package broker_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
)

// BenchmarkStorm has a crowd connect at once, and then checks its connections. The clients share the CPU.
func BenchmarkStorm(b *testing.B) {
	h, crowd := newHub(b), make([]credential, 2000)
	for i := range crowd {
		crowd[i] = h.enroll(fmt.Sprint(i))
	}
	var shed atomic.Int64
	for b.Loop() {
		var storm sync.WaitGroup
		for _, member := range crowd {
			storm.Go(func() {
				for range 30 {
					if _, err := h.dial(clientTLS(member.cert)); err == nil {
						return
					}
					shed.Add(1)
					time.Sleep(rand.N(8 * time.Second))
				}
				b.Error("a Scout never got in")
			})
		}
		storm.Wait()
	}
	start := time.Now()
	rig.Check(h.Recheck(b.Context()))
	b.ReportMetric(float64(time.Since(start).Microseconds()), "µs/recheck")
	b.ReportMetric(float64(shed.Load())/float64(b.N), "shed/op")
}
