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
	"cyphers.example/scout/test/rig/swtpm"
)

// With heartbeats this rare, a new policy can reach a Scout only on its own subject.
const rareHeartbeats = "--heartbeat-interval=1h"

func TestAScoutWorksWithAHubOfTheOtherVersion(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		for name, pair := range map[string]struct{ hub, scout version }{
			"today's Hub": {today(t), release}, "today's Scout": {release, today(t)},
		} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				chip := swtpm.Start(t)
				hub := pair.hub.newHub(t).Init().Serve(rareHeartbeats, "--tpm-roots", chip.Maker.RootsFile)

				attested := pair.scout.newScout(t)
				attested.Enroll(hub.Invite("--require-tpm"), "--key-store", string(chip.Store())).OK()
				attested.Do("rotate").OK()

				scout := pair.scout.newScout(t)
				scout.Enroll(hub.Invite()).OK()
				id := connect(hub, scout)
				serves(t, hub, scout, "lab")

				hub.Do("signer", "prepare").OK()
				hub.Do("ca", "prepare", "--root-key", filepath.Join(hub.Dir, "root.key")).OK()
				backUp(t, hub)
				hub.Do("signer", "switch").OK()
				hub.Do("ca", "switch").OK()
				rotates(t, hub, scout)
				if got, want := programs.JSON[programs.Invitation](scout.Do("status", "--json")), hub.Invite(); got.CA != want.CA || got.Signer != want.Signer {
					t.Errorf("Scout has the pins %s and %s, want %s and %s", got.CA, got.Signer, want.CA, want.Signer)
				}

				hub.Do("agent", "revoke", id).OK()
				scout.AwaitConnected(false)
				wantRevoked(t, scout.Do("rotate"))
			})
		}
	})
}

// serves uses every NATS subject between a Hub and a connected Scout. The word is new to both.
func serves(t *testing.T, hub *programs.Hub, scout *programs.Scout, word string) {
	t.Helper()
	id := scout.Status().AgentID
	type record struct {
		KeyStore string `json:"key_store"`
	}
	rig.Eventually(t, "a heartbeat", func() bool { return programs.JSON[record](hub.Do("agent", "show", id, "--json")).KeyStore == "file" })
	for _, name := range []string{"ping", "status", "doctor"} {
		command(hub, id, name)
	}
	scout.Do("report", "inventory", write(t, `"report of `+word+`"`)).OK()
	if shown := hub.Do("agent", "show", id, "--json").OK().Stdout; !strings.Contains(shown, "report of "+word) {
		t.Errorf("the Hub lacks the report:\n%s", shown)
	}
	awaitPolicy(t, scout, applyPolicy(t, hub, word))
	rotates(t, hub, scout)
}

func TestAClusterOfBothVersionsServes(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		env := []string{"SCOUT_HUB_DATABASE=" + postgres.Start(t).NewDatabase(t), "SCOUT_HUB_CLUSTER_SECRET=" + rand.Text() + rand.Text()}
		older, newer := release.newHub(t, env...).Init(), today(t).newHub(t, env...)
		rig.OK(t, os.CopyFS(filepath.Join(newer.Dir, "keys"), os.DirFS(filepath.Join(older.Dir, "keys"))))
		programs.Command{Args: []string{"chmod", "-R", "go=", newer.Dir}}.Run(t).OK()

		// The release starts first, since it would refuse to start on a newer schema.
		mesh, metrics := []string{rig.FreeAddr(t), rig.FreeAddr(t)}, []string{rig.FreeAddr(t), rig.FreeAddr(t)}
		for i, hub := range []*programs.Hub{older, newer} {
			hub.Serve(rareHeartbeats, "--cluster-addr", mesh[i], "--cluster-peer", mesh[1-i], "--metrics-addr", metrics[i])
		}
		for _, addr := range metrics {
			rig.Eventually(t, "the Hubs to join", func() bool { return strings.Contains(scrape(addr), "\nscout_hub_cluster_peers 1\n") })
		}

		// Each Scout uses one Hub, and the operator uses the other.
		for word, c := range map[string]struct {
			scout      version
			own, other *programs.Hub
		}{"older": {today(t), older, newer}, "newer": {release, newer, older}} {
			scout, invitation := c.scout.newScout(t), c.other.Invite()
			invitation.HubURL = "https://" + c.own.EnrollAddr
			scout.Enroll(invitation).OK()
			id := connect(c.other, scout, "--nats-url", "tls://"+c.own.NATSAddr)
			serves(t, c.other, scout, word)

			c.other.Do("user", "add", word, "--new-password-file", write(t, password)).OK()
			rig.Eventually(t, "the user to reach the other Hub", func() bool { return strings.Contains(c.own.Do("user", "list").OK().Stdout, word) })
			c.own.Do("agent", "list", "--user", word, "--password-file", write(t, password)).OK()

			c.other.Do("agent", "revoke", id).OK()
			scout.AwaitConnected(false)
			rig.Eventually(t, "the revocation to reach the CRL", func() bool { return programs.InCRL(t, scout.Certificate()) })
			scout.Stop()
		}
	})
}

func TestAnOlderRunningScoutThatDropsAProfileIsNoSuccess(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		hub, scout := today(t).newHub(t).Init().Serve(), release.newScout(t)
		scout.Enroll(hub.Invite(), "--label", "site=rome").OK()
		id := connect(hub, scout)
		scout.Bin = today(t).newScout(t).Bin // the package was upgraded, and the service not yet restarted
		scout.Do("rotate", "--label", "site=rome").OK()
		scout.Enroll(hub.Invite()).OK()
		rotated := scout.Do("rotate", "--label", "site=oslo")
		if applied := strings.Contains(hub.Do("agent", "show", id).OK().Stdout, "site=oslo"); !applied {
			rotated.Fails(fault.Usage, "older release", "restart")
		} else {
			rotated.OK()
		}
	})
}
