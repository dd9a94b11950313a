//go:build !quick

package ca_test

import (
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
	"cyphers.example/scout/test/rig/softhsm"
)

func TestAReplacedKeyStaysInItsTokenAfterABackupThatTheHubNeverSaw(t *testing.T) {
	token, h, ctx := softhsm.InProcess(t), hubtest.Start(t), t.Context()
	prepare := func(want int) {
		t.Helper()
		ok(t, h.PrepareSigner(ctx, node, token.Store(), nil))
		if got := len(rig.Must(h.Keys.List(ctx, token.Store(), h.Ring.Owner()))); got != want {
			t.Fatalf("the token holds %d keys, want %d", got, want)
		}
	}
	prepare(1)
	prepare(1)
	h.NoteBackup()
	prepare(2)
	prepare(2)
}
