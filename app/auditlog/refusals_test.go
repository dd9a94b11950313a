package auditlog_test

import (
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/auditlog"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/test/rig"
)

func TestVariedRefusalsAreAllCountedInBoundedRows(t *testing.T) {
	store := rig.Must(sqlstore.Open(t.Context(), filepath.Join(t.TempDir(), "hub.db")))
	defer store.Close()
	refusals, now := auditlog.NewRefusals(store), time.Now()
	addr := netip.MustParseAddr("2001:db8::")
	for i := range 2000 {
		addr = addr.Next()
		refusals.Count(audit.Origin{Actor: audit.Host, Addr: addr}.Did("agent.refuse", now, "token_unknown"))
		if i%1000 == 999 {
			if err := refusals.Flush(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
	}
	var rows, total int64
	for event, err := range store.Events(t.Context(), audit.Filter{}) {
		if err != nil {
			t.Fatal(err)
		}
		rows, total = rows+1, total+event.Count
	}
	if rows != 501 || total != 2000 {
		t.Errorf("%d rows count %d refusals", rows, total)
	}
}
