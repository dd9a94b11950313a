package baddays

import (
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestListFiltersBySegmentLabelAndStatus(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	hub.Enroll("--name", "web-ber", "--segment", "web", "--label", "site=berlin", "--label", "tier=gold")
	hub.Enroll("--name", "web-fra", "--segment", "web", "--label", "site=fra")
	hub.Enroll("--name", "db-ber", "--segment", "db", "--label", "site=berlin")
	hub.Enroll("--name", "odd", "--label", `site=b%_'"`)
	hub.Do("agent", "revoke", "web-fra").OK()

	for filter, want := range map[string]string{
		"":                                      "db-ber odd web-ber web-fra",
		"--segment web":                         "web-ber web-fra",
		"--segment default":                     "odd",
		"--label site=berlin":                   "db-ber web-ber",
		"--label site=berlin --label tier=gold": "web-ber",
		`--label site=b%_'"`:                    "odd",
		"--label site=b%":                       "",
		"--status revoked":                      "web-fra",
		"--status active --segment web":         "web-ber",
		"--status expired":                      "",
	} {
		t.Run(filter, func(t *testing.T) { wantNames(t, hub.Agents(strings.Fields(filter)...), strings.Fields(want)...) })
	}
	hub.Do("agent", "list", "--segment", "").Fails(fault.Usage, "empty")
}

func TestACommandToManyShowsProgressAndNamesWhoDidNotAnswer(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	web := []*programs.Scout{hub.Connect("--name", "web-01", "--segment", "web"), hub.Connect("--name", "web-02", "--segment", "web")}
	late, db := hub.Enroll("--name", "web-03", "--segment", "web", "--label", "rack=7"), hub.Connect("--name", "db-01", "--segment", "db")
	everyone := slices.Concat(web, []*programs.Scout{late, db})
	var serials []string
	for _, scout := range everyone {
		serials = append(serials, scout.Status().Serial)
	}

	hub.Do("agent", "command", "--label", "rack=7", "ping", "--timeout", "1s").
		Fails(fault.Unreachable, "0 ok, 0 failed, 1 did not answer", "no answer: "+late.Status().AgentID+` ("web-03")`)

	// Two answers show while the third host is still off.
	order := hub.Command("agent", "command", "--segment", "web", "rotate", "--timeout", "3m").Start(t)
	rig.Eventually(t, "progress", func() bool { return strings.Contains(order.Output(), "[2/3]") })
	late.Run()
	if said := order.Wait().OK().Stdout; !strings.Contains(said, "[3/3] "+late.Status().AgentID) || !strings.Contains(said, "rotate: 3 ok, 0 failed, 0 did not answer") {
		t.Errorf("the command printed:\n%s", said)
	}
	for i, scout := range everyone {
		if rotated := scout.Status().Serial != serials[i]; rotated == (scout == db) {
			t.Errorf("host %d: rotated is %v", i, rotated)
		}
	}
	if rotations := events(hub, "agent.rotate"); len(rotations) != 3 {
		t.Errorf("want one rotation a host, got %+v", rotations)
	}
}

func TestPruneForgetsTheUnseenForGoodAndSparesTheConnected(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	gone, alive := hub.Enroll("--name", "gone"), hub.Connect("--name", "alive")
	prune := func(args ...string) []programs.Agent {
		return programs.JSON[[]programs.Agent](hub.Do(append([]string{"agent", "prune", "--json"}, args...)...))
	}
	hub.Do("agent", "prune").Fails(fault.Usage, "--unseen")
	wantNames(t, prune("--unseen", "90d"))
	rig.Eventually(t, "a second to pass unseen", func() bool { return len(prune("--unseen", "1s", "--dry-run")) > 0 })
	wantNames(t, hub.Agents(), "alive", "gone")

	wantNames(t, prune("--unseen", "1s"), "gone")
	if !programs.InCRL(t, gone.Certificate()) || programs.InCRL(t, alive.Certificate()) {
		t.Error("the CRL does not list exactly the pruned agent")
	}
	gone.Do("rotate").Fails(fault.Denied)

	// What blocks its adoption is in a backup too.
	loseAndRestore(t, hub, backUp(t, hub))
	hub.Serve()
	gone.Do("rotate").Fails(fault.Denied)
	wantNames(t, hub.Agents(), "alive")
	gone.Enroll(hub.Invite(), "--replace").OK()
	answers(hub, alive)
}
