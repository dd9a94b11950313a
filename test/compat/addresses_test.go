//go:build compat

package compat

import (
	"testing"
)

func TestAReleaseOpensADirectoryWithAddressLists(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		hub := today(t).newHub(t).Init().Serve("--host", "localhost", "--host", "127.0.0.1")
		invitation, scout := hub.Invite(), today(t).newScout(t)
		scout.Enroll(invitation).OK()
		lists := read(t, scout.File(".addresses"))

		scout.Bin = release.bin
		command(hub, connect(hub, scout), "doctor")
		rotates(t, hub, scout)
		scout.Stop().OK()
		if read(t, scout.File(".addresses")) != lists {
			t.Error("the lists changed")
		}
		scout.Do("reset", "--yes").OK()
		scout.Enroll(hub.Invite()).OK()
	})
}
