package sqlstore

import (
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/test/rig"
)

func TestAPageOfEventsThatShareATimeSkipsTheEarlierOnes(t *testing.T) {
	t.Parallel()
	s := rig.Must(Open(t.Context(), filepath.Join(t.TempDir(), "hub.db")))
	defer s.Close()
	query, args := selectEvents(audit.Filter{}, laterAtSameTime, int64(1), int64(2))
	plan := rig.Must(scan(t.Context(), s, func(line *string) []any { return []any{new(int), new(int), new(int), line} },
		"EXPLAIN QUERY PLAN "+query+" ORDER BY at, seq"+onePage, args...))
	if len(plan) != 1 || !strings.Contains(plan[0], "(at=? AND seq>?)") {
		t.Errorf("the plan is %q", plan)
	}
}
