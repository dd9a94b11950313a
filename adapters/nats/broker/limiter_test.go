package broker

import (
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestAStormIsSpreadOutAndItsExcessShedAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(2))
		p, start := newHandshakeLimiter(), time.Now()
		var served, shedLate atomic.Int64
		var storm sync.WaitGroup
		for range 5000 {
			storm.Go(func() {
				if p.begin(t.Context()) {
					served.Add(1)
					p.finish()
				} else if time.Since(start) > 0 {
					shedLate.Add(1)
				}
			})
		}
		storm.Wait()
		if rate := float64(served.Load()) / time.Since(start).Seconds(); rate < 200 || rate > 300 || shedLate.Load() > 0 {
			t.Errorf("served %d at %.0f a second, and kept %d waiting in vain", served.Load(), rate, shedLate.Load())
		}
	})
}
