//go:build compat

package compat

import (
	"os"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/softhsm"
)

func TestAReleaseOpensADirectoryWithWorkloadsAndLeavesThemUsable(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		token := softhsm.New(t)
		hub := today(t).newHub(t).Init().Serve()
		hub.Do("workload", "add", "shop", "--all-hosts", "--any-caller").OK()
		scout := today(t).newScout(t, token.Env(), "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null/no-bus")
		scout.Enroll(hub.Invite(), "--key-store", string(token.Store())).OK()
		socket, dir := scout.Dir+".sock", scout.Dir+"-files"
		served := func() string {
			scout.Run("--workload-socket", socket)
			rig.Eventually(t, "the workload", func() bool { return scout.Do("workload", "files", dir, "--workload-socket", socket).Exit == 0 })
			scout.Stop().OK()
			return read(t, dir+"/combined.pem")
		}
		before := served()

		scout.Bin = release.bin
		scout.Do("rotate").OK()
		command(hub, connect(hub, scout), "doctor")
		scout.Stop().OK()

		hub.Kill()
		if scout.Bin = today(t).bin; served() != before {
			t.Error("the workload has another certificate after the release has run")
		}
	})
}

func TestAReleasesHubGivesNoWorkloadsAndCausesNoFileOrWarning(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		hub := release.newHub(t).Init().Serve()
		scout := today(t).newScout(t, "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null/no-bus")
		scout.Enroll(hub.Invite()).OK()
		socket := scout.Dir + ".sock"
		scout.Run("--workload-socket", socket).AwaitConnected(true)
		rig.Eventually(t, "a caller to be refused", func() bool { return scout.Do("workload", "whoami", "--workload-socket", socket).Exit == 7 })
		scout.Do("status", "--check").OK()
		if _, err := os.Stat(scout.File(".workloads")); err == nil {
			t.Error("there is a file for workloads")
		}
	})
}
