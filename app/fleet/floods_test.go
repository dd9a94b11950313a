package fleet

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestConnectionsThatPublishAreSlowedAndNeverHeldOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := New(Config{}), time.Now()
		for i := range 2100 {
			if err := s.chargeConnection(t.Context(), client{agent: "a"}); err != nil {
				t.Fatalf("connection %d: %v", i, err)
			}
			conn := &switchable{}
			s.connections.put(conn, connInfo{agent: "a"})
			s.NotePublished(conn)
			conn.Cut()
		}
		if took := time.Since(began).Round(time.Second); took != 100*time.Second {
			t.Errorf("they took %s", took)
		}
	})
}

func TestHoldsDoubleUpToALimitAndAreForgotten(t *testing.T) {
	var spent allowances
	now := time.Now()
	flood := func() time.Duration {
		_, hold := spent.spend(client{agent: "a"}, now, func(*allowance) bool { return false })
		return hold
	}
	for _, seconds := range []time.Duration{10, 20, 40, 80, 160, 300, 300} {
		spent.forgetIdle(now)
		if hold, again := flood(), flood(); hold != seconds*time.Second || again != 0 {
			t.Fatalf("held for %s and then %s more, want %d s", hold, again, seconds)
		}
		now = now.Add(seconds * time.Second)
	}
	now = now.Add(forgiveAfter)
	if hold := flood(); hold != firstHold {
		t.Errorf("after a quiet hour: %s", hold)
	}
	if spent.forgetIdle(now.Add(2 * forgiveAfter)); len(spent.byClient) > 0 {
		t.Error("it is remembered for ever")
	}
}
