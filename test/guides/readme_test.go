package guides_test

import (
	"regexp"
	"testing"

	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

func TestTheREADMEWorksByHandWhenPastedAtOnce(t *testing.T) {
	t.Parallel()
	page := manual.Open(t, "README.md")
	page.Exempt(t, "Scout") // its `make test` would run this test
	shown := page.Run(reader(t, programs.NewHub(t), nil), "By hand").Stdout
	wantText(t, shown, "Enrolled as", "running and connected", "has a new key and certificate")
	if !regexp.MustCompile(`active +yes`).MatchString(shown) {
		t.Errorf("the agent is not listed as connected:\n%s", shown)
	}
}
