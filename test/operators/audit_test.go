package operators

import (
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
)

func TestTheAuditLogIsFilteredByAgentUserAndTime(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.addUser("alice", "admin")
	web := h.Enroll("--name", "web-01")
	h.Enroll("--name", "db-01")
	web.Do("rotate").OK()
	far := via(t, remoteIP(t), h.AdminAddr)
	h.as(far, "alice", password, "settings", "set", "token_ttl", "15m").OK()
	h.as(far, "alice", password, "agent", "revoke", "web-01").OK()
	h.Do("user", "remove", "alice").OK()

	all, id := h.Events(), web.Status().AgentID
	// picks checks a filter against the whole log, of which it must keep some and drop some.
	picks := func(keep func(audit.Event) bool, filters ...string) {
		t.Helper()
		want := slices.DeleteFunc(slices.Clone(all), func(e audit.Event) bool { return !keep(e) })
		if got := h.Events(filters...); !slices.Equal(got, want) || len(want) == 0 || len(want) == len(all) {
			t.Errorf("%s picks\n%v\nwant\n%v", filters, got, want)
		}
	}
	aboutWeb := func(e audit.Event) bool { return string(e.Agent) == id }
	picks(aboutWeb, "--agent", id)
	picks(aboutWeb, "--agent", "web-01")
	picks(func(e audit.Event) bool { return e.Actor == "alice" }, "--user", "alice")
	picks(func(e audit.Event) bool { return e.Addr.String() == remoteIP(t).String() }, "--actor", "alice")
	picks(func(e audit.Event) bool { return e.Actor == "alice" && aboutWeb(e) }, "--user", "alice", "--agent", "web-01")
	picks(func(e audit.Event) bool { return e == all[len(all)-1] }, "--limit", "1")
	middle := h.Events("--action", "settings.set", "--user", "alice")[0].At
	picks(func(e audit.Event) bool { return !e.At.Before(middle) }, "--since", middle.Format(time.RFC3339Nano))
	picks(func(e audit.Event) bool { return e.At.Before(middle) }, "--until", middle.Format(time.RFC3339Nano))
	if len(h.Events("--since", "24h")) != len(all) || len(h.Events("--until", "24h")) != 0 {
		t.Error("not all events are of the last 24 hours")
	}

	table := h.Do("audit", "--agent", "web-01").OK().Stdout
	for _, word := range []string{"enroll", "rotate", "revoke", "alice", remoteIP(t).String()} {
		if !strings.Contains(table, word) {
			t.Errorf("%s is not in:\n%s", word, table)
		}
	}
	h.Do("audit", "--since", "yesterday").Fails(fault.Usage, "24h")
}
