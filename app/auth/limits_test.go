package auth

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/domain/fault"
)

func TestTheThrottleRemembersABoundedNumberOfSources(t *testing.T) {
	var failures throttle
	now := time.Now()
	addr := netip.MustParseAddr("10.0.0.0")
	for range maxSources + 50 {
		addr = addr.Next()
		failures.fail(addr, now)
	}
	if len(failures.clearAt) != maxSources {
		t.Errorf("it holds %d sources", len(failures.clearAt))
	}
	failures.fail(addr.Next(), now.Add(failureCost))
	if len(failures.clearAt) != 1 {
		t.Errorf("it holds %d sources after their debts were paid", len(failures.clearAt))
	}
}

func TestAnIPv6NetworkIsOneSource(t *testing.T) {
	var failures throttle
	now := time.Now()
	addr := netip.MustParseAddr("2001:db8::1")
	for range freeFailures {
		failures.fail(addr, now)
		addr = addr.Next()
	}
	if failures.check(addr, now) == nil {
		t.Error("a new address in the same /64 starts afresh")
	}
	if err := failures.check(netip.MustParseAddr("2001:db8:0:1::1"), now); err != nil {
		t.Errorf("the next network: %v", err)
	}
}

func TestHashingIsBoundedAndTheExcessIsShed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hashQueue, release := newHashQueue(), make(chan struct{})
		var started, shed atomic.Int64
		const callers = 200
		for range callers {
			go func() {
				_, err := queued(context.Background(), hashQueue, func() (bool, error) { started.Add(1); <-release; return true, nil })
				if fault.CodeOf(err) == fault.Unavailable {
					shed.Add(1)
				}
			}()
		}
		synctest.Wait()
		running := started.Load()
		if running < 1 || running > 2 || shed.Load() != callers-running-maxQueue {
			t.Errorf("%d run, and %d were refused at once", running, shed.Load())
		}
		time.Sleep(maxWait)
		synctest.Wait()
		if shed.Load() != callers-running {
			t.Errorf("%d were refused after the wait", shed.Load())
		}
		close(release)
		synctest.Wait()
		if done, err := queued(t.Context(), hashQueue, func() (bool, error) { return true, nil }); !done {
			t.Errorf("afterwards: %v", err)
		}
	})
}
