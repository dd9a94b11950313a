package baddays

import (
	"fmt"
	"os"
	"testing"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestAssignmentsSurviveARestoreFromAnEarlierBackup(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	running := hub.Connect("--name", "own")
	id := running.Status().AgentID
	file := backUp(t, hub)

	hub.Do("agent", "set", id, "--name", "given", "--label", "role=db").OK()
	rig.Eventually(t, "the receipt", func() bool {
		stored, _ := os.ReadFile(running.File(".receipt"))
		receipt, _, err := policy.SignedReceipt(stored).Verify()
		return err == nil && receipt.Assigned.Name == "given"
	})
	neverRan := programs.NewScout(t)
	neverRan.Enroll(hub.Invite("--segment", "web", "--name", "new")).OK()

	loseAndRestore(t, hub, file)
	hub.Serve()
	neverRan.Do("rotate").OK()
	for id, want := range map[string]string{id: "{given  map[role:db]}", neverRan.Status().AgentID: "{new web map[]}"} {
		rig.Eventually(t, want, func() bool {
			return fmt.Sprint(programs.JSON[struct{ Assigned lineage.Binding }](hub.Do("agent", "show", id, "--json")).Assigned) == want
		})
	}
	if taken := events(hub, "agent.receipt"); len(taken) != 2 {
		t.Errorf("want two receipts in the audit log, got %+v", taken)
	}
}
