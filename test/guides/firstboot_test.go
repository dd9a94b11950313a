package guides_test

import (
	"testing"

	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

func TestFirstBoot(t *testing.T) {
	t.Parallel()
	page := manual.Open(t, "docs/first-boot.md")

	hub := programs.NewHub(t)
	shell := reader(t, hub, nil)
	hub.Process = page.Start(shell, "Command line", 1)
	hub.AwaitReady()
	invitation := hub.Invite()
	wantText(t, hub.Output(), invitation.CA, invitation.Signer)
	wantText(t, invitation.HubURL, "https://hub.example.org:")
}
