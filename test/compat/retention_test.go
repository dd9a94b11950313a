//go:build compat

package compat

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
)

func TestAReleasedScoutWaitsOutTheCertificateLimit(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		hub, scout := today(t).newHub(t).Init().Serve("--max-certificates", "2"), release.newScout(t)
		scout.Enroll(hub.Invite()).OK()
		id := connect(hub, scout)
		scout.Do("rotate").OK()
		scout.Do("rotate").Fails(fault.Unreachable, "max_certificates")
		command(hub, id, "ping")
		hub.Do("settings", "set", "max_certificates=3").OK()
		rotates(t, hub, scout)
	})
}

func TestAReleasedHubOfTheClusterAdoptsNoDeletedCertificate(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		database := postgres.Start(t).NewDatabase(t)
		env := []string{"SCOUT_HUB_DATABASE=" + database, "SCOUT_HUB_CLUSTER_SECRET=" + rand.Text() + rand.Text()}
		older, newer := release.newHub(t, env...).Init().Serve(), today(t).newHub(t, env...)
		rig.OK(t, os.CopyFS(filepath.Join(newer.Dir, "keys"), os.DirFS(filepath.Join(older.Dir, "keys"))))
		programs.Command{Args: []string{"chmod", "-R", "go=", newer.Dir}}.Run(t).OK()

		scout, image := release.newScout(t), release.newScout(t)
		scout.Enroll(older.Invite()).OK()
		programs.Command{Args: []string{"cp", "-a", scout.Dir, image.Dir}}.Run(t).OK()
		scout.Do("rotate").OK()
		postgres.Exec(t, database, `UPDATE certificates SET not_after = 1, ended_at = 1 WHERE state = 'retired'`)

		newer.Serve("--max-certificates", "5")
		rig.Eventually(t, "the deletion", func() bool { return len(newer.Events("--action", "cert.expire")) > 0 })
		image.Do("rotate").Fails(fault.Denied, "replaced by a newer one")
		scout.Do("rotate").OK()

		newer.Do("settings", "set", "max_certificates", "7").Fails(fault.Usage, "feature level")
		newer.Do("token", "create", "--ek-hash", strings.Repeat("ab", 32), "--no-ek-cert", "--allow-sealed").Fails(fault.Usage, "feature level")
		if shown := newer.Do("settings", "show", "--json").OK().Stdout; !strings.Contains(shown, "1000") {
			t.Errorf("the flag seeded the setting beside a Hub that lacks it: %s", shown)
		}
		older.Stop()
		newer.Do("settings", "set", "max_certificates", "7").OK()
	})
}
