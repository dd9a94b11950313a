//go:build compat

package compat

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
)

func TestNoReleasedHubRunsBesideAJoinRule(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		env := []string{"SCOUT_HUB_DATABASE=" + postgres.Start(t).NewDatabase(t), "SCOUT_HUB_CLUSTER_SECRET=" + rand.Text() + rand.Text()}
		older, newer := release.newHub(t, env...).Init().Serve(), today(t).newHub(t, env...)
		rig.OK(t, os.CopyFS(filepath.Join(newer.Dir, "keys"), os.DirFS(filepath.Join(older.Dir, "keys"))))
		programs.Command{Args: []string{"chmod", "-R", "go=", newer.Dir}}.Run(t).OK()

		invitation := older.Invite()
		today(t).newScout(t).Do("enroll", "--join", "cloud", "--join-command", "echo a.b.c", "--hub-url", invitation.HubURL,
			"--ca-fingerprint", invitation.CA, "--policy-signer-fp", invitation.Signer).Fails(fault.Denied, "has no join rules")

		newer.Serve().Do("join", "add", "metal", "--tpm").Fails(fault.Usage, "feature level")
		older.Stop()
		newer.Do("join", "add", "metal", "--tpm").OK()
		older.Start().Wait().Fails(fault.LocalState, "newer release")
	})
}
