//go:build compat

package compat

import (
	"os"
	"path/filepath"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestAnExportWorksThroughAnUpgradeOfBothProgramsAndBack(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		dir, runs := filepath.Join(t.TempDir(), "export"), write(t, "")
		hub := release.newHub(t).Init().Serve()
		scout := release.newScout(t, "SCOUT_EXPORT_DIR="+dir, `SCOUT_RELOAD_COMMAND=sh -c 'echo >>"$0"' `+runs)
		scout.Enroll(hub.Invite()).OK()
		set := rig.Must(os.Readlink(dir + "/current"))
		healthy := func(scout *programs.Scout) {
			t.Helper()
			rig.Eventually(t, "status --check to pass", func() bool { return scout.Do("status", "--check").Exit == 0 })
		}
		hasBundle := func() bool {
			_, bundleErr := os.Stat(dir + "/bundle.pem")
			_, crlErr := os.Stat(dir + "/crl.pem")
			return bundleErr == nil && crlErr == nil
		}

		scout.Bin = today(t).newScout(t).Bin
		if healthy(scout.Run()); hasBundle() {
			t.Error("the release's Hub has given a bundle")
		}
		hub.Stop().OK()
		hub.Bin = today(t).newHub(t).Bin
		hub.Serve()
		rig.Eventually(t, "the bundle", hasBundle)
		healthy(scout)
		if rig.Must(os.Readlink(dir+"/current")) != set || read(t, runs) != "\n" {
			t.Error("the upgrade has switched the three files, or run the reload command")
		}

		scout.Stop().OK()
		scout.Bin = release.newScout(t).Bin
		scout.Do("rotate").OK()
		if healthy(scout.Run()); read(t, dir+"/cert.pem") != read(t, scout.File("agent.crt")) || !hasBundle() {
			t.Error("the release has not kept the export")
		}
	})
}
