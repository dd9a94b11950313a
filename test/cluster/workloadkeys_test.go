package cluster

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
)

func TestAScoutBehindTheBalancerFindsTheHubThatHasTheWorkloadKeys(t *testing.T) {
	t.Parallel()
	c := start(t)
	holder, keyless := c.hubs[0], c.hubs[1:]
	warns := func(h *member) bool {
		return strings.Contains(h.Do("ca", "status", "--json").OK().Stdout, "key_missing")
	}
	host := holder.Enroll()
	socket := host.Dir + ".sock"
	host.Env = append(host.Env, "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null/no-bus")
	host.Run("--workload-socket", socket)
	getsAll := func(name string) {
		t.Helper()
		rig.Eventually(t, "the workload "+name, func() bool {
			return host.Do("workload", "files", host.Dir+"-"+name, "--workload", name, "--workload-socket", socket).Exit == 0
		})
		for i := range 2 * len(c.hubs) { // a caller waits for each, so none may fail
			host.Do("workload", "jwt", "--audience", fmt.Sprint(i), "--workload", name, "--workload-socket", socket).OK()
		}
	}

	holder.Do("workload", "add", "shop", "--all-hosts", "--any-caller").OK()
	for _, h := range keyless {
		rig.Eventually(t, "the warning", func() bool { return warns(h) })
		h.awaitProbe(http.StatusOK)
	}
	getsAll("shop")

	holder.giveKeys(keyless...)
	for _, h := range keyless {
		rig.Eventually(t, "the warning to end", func() bool { return !warns(h) })
	}
	holder.Stop().OK()
	keyless[0].Do("workload", "add", "logs", "--all-hosts", "--any-caller").OK()
	getsAll("logs")
}
