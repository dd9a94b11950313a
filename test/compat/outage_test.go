//go:build compat

package compat

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

func TestAHubOfEitherVersionLosesTheDatabase(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		server, secret := postgres.Start(t), "SCOUT_HUB_CLUSTER_SECRET="+rand.Text()+rand.Text()
		database := server.NewDatabase(t)
		newHub := func(v version) (*programs.Hub, *relay.Relay) {
			network := relay.New(t, server.Addr)
			return v.newHub(t, secret, "SCOUT_HUB_DATABASE="+strings.Replace(database, server.Addr, network.Addr, 1)), network
		}
		older, olderNetwork := newHub(release)
		newer, newerNetwork := newHub(today(t))
		rig.OK(t, os.CopyFS(filepath.Join(newer.Dir, "keys"), os.DirFS(filepath.Join(older.Init().Dir, "keys"))))
		programs.Command{Args: []string{"chmod", "-R", "go=", newer.Dir}}.Run(t).OK()
		mesh := []string{rig.FreeAddr(t), rig.FreeAddr(t)}
		for i, hub := range []*programs.Hub{older, newer} {
			hub.Serve("--heartbeat-interval=1s", "--cluster-addr", mesh[i], "--cluster-peer", mesh[1-i])
		}
		onOlder, onNewer := today(t).newScout(t), release.newScout(t)
		onOlder.Enroll(older.Invite()).OK()
		onNewer.Enroll(older.Invite()).OK()
		doomed, good := connect(newer, onOlder, "--nats-url", "tls://"+older.NATSAddr), connect(older, onNewer, "--nats-url", "tls://"+newer.NATSAddr)

		// The release cannot be told, so today's Hub shows the agent as it is.
		olderNetwork.Block()
		newer.Do("agent", "revoke", doomed).OK()
		if agent := newer.Agent(doomed); agent.Status != "revoked" || !agent.Connected {
			t.Errorf("while the release keeps it: %+v", agent)
		}
		olderNetwork.Heal()
		newer.AwaitConnected(doomed, false)

		newerNetwork.Block()
		onNewer.Do("report", "inventory", write(t, `"in the outage"`)).OK()
		if shown := older.Do("agent", "show", good, "--json").OK().Stdout; !strings.Contains(shown, "in the outage") {
			t.Errorf("the release did not store the report:\n%s", shown)
		}
	})
}
