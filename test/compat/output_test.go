//go:build compat

package compat

import (
	"maps"
	"testing"

	"cyphers.example/scout/test/rig/programs"
)

func TestNoCodeOrFieldOfTheOutputIsGone(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		released, _ := release.exercise(t)
		current, actions := today(t).exercise(t)
		wantKept(t, "JSON field", shape("", released), shape("", current))
		for _, lost := range lostConstants(release.source(t), today(t).source(t), actions) {
			t.Error(lost)
		}
	})
}

// exercise returns what each command prints with --json, and the actions in the audit log after them.
func (v version) exercise(t *testing.T) (printed map[string]document, actions []constant) {
	d := v.populate(t, "")
	shown := content(d.hub)
	d.do("fingerprint")
	d.do("ca csr")
	d.do("ca retire", "--force")
	d.do("agent unflag", "cloned")
	d.keep("version", v.run(t, "scout-hub", "version", "--json"))
	d.keep("restore", v.newHub(t, d.hub.Env...).Do("restore", backUp(t, d.hub), "--json"))
	d.keep("scout reset", d.revoked.Do("reset", "--yes", "--json"))
	for _, event := range programs.JSON[[]struct{ Action string }](d.do("audit")) {
		actions = append(actions, constant{v.source(t).resolve(publicMark + "domain/audit.Action"), event.Action})
	}
	maps.Copy(d.printed, shown)
	return d.printed, actions
}
