package svids_test

import (
	"errors"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

func TestATokenIsAskedForOnceInHalfItsLife(t *testing.T) {
	run(t, "shop", func(w *world) {
		asked := w.requests(hubtest.Token)
		w.set(delaying(hubtest.Token, time.Second))
		var callers sync.WaitGroup
		for range 20 {
			callers.Go(func() { rig.Must(w.token("db")) })
		}
		callers.Wait()
		first, errSpent := rig.Must(w.token("db")), errors.New("spent")
		spent := func(name workload.Name, audience string) (workload.Token, error) {
			return w.Workloads().WorkloadToken(w.t.Context(), workload.TokenRequest{Name: name, Audience: []string{audience}}, func() error { return errSpent })
		}
		pass(148 * time.Second)
		if got, _ := spent("shop", "db"); got != first || asked() != 1 {
			w.t.Fatalf("%d requests, or the cached token cost the caller", asked())
		}
		if _, err := spent("shop", "other"); !errors.Is(err, errSpent) || asked() != 1 {
			w.t.Fatalf("a caller past its bound got %v", err)
		}
		if _, err := spent("logs", "db"); fault.KindOf(err) != fault.Denied {
			w.t.Fatalf("an identity that the host lacks: %v", err)
		}
		if pass(time.Second); rig.Must(w.token("db")) == first {
			w.t.Fatal("it was served past half its life")
		}

		w.set(refusing(hubtest.Token, errSick.RetryAfter(time.Second)))
		asked = w.requests(hubtest.Token)
		for range 3 {
			if _, err := w.token("other"); err == nil || asked() != 1 {
				w.t.Fatalf("%d requests within Retry-After: %v", asked(), err)
			}
		}
		w.set(hubtest.Faults{})
		pass(time.Second)
		rig.Must(w.token("other"))
	})
}

func TestTheTokenCacheIsBoundedAndGoesWithItsIdentity(t *testing.T) {
	run(t, "logs shop", func(w *world) {
		logs := func() workload.Token {
			return rig.Must(w.Workloads().WorkloadToken(w.t.Context(), workload.TokenRequest{Name: "logs", Audience: []string{"db"}}, func() error { return nil }))
		}
		large := func(n int) workload.Token {
			pass(time.Second)
			return rig.Must(w.token(strings.Fields(strings.Repeat(strings.Repeat("x", 1000)+strconv.Itoa(n)+" ", 16))...))
		}
		others, oldest := logs(), large(0)
		for n := range 8 {
			large(1 + n)
		}
		if large(0) == oldest || logs() != others {
			w.t.Error("the cache grew past its bound, or dropped another identity's token")
		}

		w.set(delaying(hubtest.Token, 10*time.Second))
		late := make(chan error)
		go func() { _, err := w.token("db"); late <- err }()
		pass(time.Second)
		w.remove("shop")
		if err := <-late; fault.KindOf(err) != fault.Denied {
			w.t.Errorf("a token that arrived after the withdrawal: %v", err)
		}
	})
}
