package packaging

import (
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/issuer"
	"cyphers.example/scout/test/rig/programs"
)

func TestTheInstallerJoinsNowOrAtAnImagesFirstBoot(t *testing.T) {
	t.Parallel()
	hub, provider := programs.NewHub(t).Init(), issuer.Start(t)
	hub.Env = []string{provider.Env}
	hub.Serve().Do("join", "add", "cloud", "--oidc-issuer", string(provider.URL), "--claim", "project=shop", "--instance-claim", "sub").OK()
	script := makeInstaller(t, hub)
	install := func(machine string, flags ...string) *fakeRoot {
		h := newFakeRoot(t)
		h.standIn("systemctl", `[ "$1" != is-active ]`)
		command := provider.Command(func(string) issuer.Claims { return issuer.Claims{"project": "shop", "sub": machine} })
		h.install(script, "", append(flags, "--join", "cloud", "--join-command", command)...).OK()
		return h
	}
	host, image := install("1"), install("2", "--no-enroll")
	if agents := hub.Agents(); len(agents) != 1 || agents[0].ID != host.status().AgentID {
		t.Fatalf("the agents are %+v", agents)
	}
	image.scout("run").Start(t)
	rig.Eventually(t, "the image to join", func() bool { return len(hub.Agents()) == 2 })
}
