package e2e_test

import (
	"fmt"
	"testing"

	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

func rules(t *testing.T, accept, revocationCheck string) string {
	return tempFile(t, fmt.Sprintf(
		`{"rules": [{"resource": "spiffe://scout.internal/agent/*", "accept": [%q], "revocation_check": %q}]}`, accept, revocationCheck))
}

func TestWithThePKIPortBlockedAHostEnrollsRotatesAndConnectsInEachMode(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t).Init()
	firewall := relay.New(t, hub.PKIAddr)
	firewall.Block()
	hub.Serve("--public-pki-url", "http://"+firewall.Addr)
	for _, mode := range []string{"none", "soft-fail", "required"} {
		hub.Do("policy", "apply", rules(t, hubURI, mode)).OK()
		scout := hub.Enroll()
		scout.Do("rotate").OK()
		awaitHealthy(t, scout.Run())
		scout.Stop().OK()
	}
	if tries := firewall.Accepted(); tries > 0 {
		t.Errorf("the PKI port was tried %d times, though the Hub staples", tries)
	}
}

func TestAPolicyThatShutsTheHubOutEndsTheConnectionAndCanBeUndone(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Connect()
	before := scout.Status()
	hub.Do("policy", "apply", "--force", rules(t, "spiffe://scout.internal/nobody", "required")).OK()
	hub.AwaitConnected(before.AgentID, false)
	scout.Stop().OK()
	awaitWarning(t, scout, "policy_blocks_hub") // from the files alone
	scout.Run()

	hub.Do("policy", "apply", rules(t, hubURI, "required")).OK()
	scout.AwaitConnected(true) // it has fetched the policy
	if after := scout.Status(); after.Serial != before.Serial || after.PolicyVersion <= before.PolicyVersion {
		t.Errorf("it went from %+v to %+v", before, after)
	}
}
