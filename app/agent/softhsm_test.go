//go:build !quick

// These tests need SoftHSM, so `make quick` leaves them out.

package agent_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/softhsm"
)

func TestATokenEndsUpWithOnlyTheKeysThatAreNeeded(t *testing.T) {
	token, hub := softhsm.InProcess(t), newHub(t)
	h := newHost(t, hub)
	holds := func(want int) {
		t.Helper()
		if objects := token.Objects(); len(objects) != 2*want {
			t.Fatalf("the token holds %v, want %d pairs", objects, want)
		}
	}
	// An earlier try with a file key must not decide the store.
	hub.refusal = errDown
	fails(t, h.enroll(), fault.Unreachable, "down")
	hub.refusal, h.Config.KeyStore = nil, token.Store()
	var hookErr error
	h.Config.Installed = func(context.Context, ports.HostIdentity) error { return hookErr }
	rig.OK(t, cmp.Or(h.restart().enroll(), h.rotate()))
	holds(1)

	hookErr = errors.New("the reload failed")
	rig.OK(t, h.rotate())
	h.warns(agent.ExportFailed)
	holds(2)
	hookErr = nil
	rig.OK(t, cmp.Or(h.restart().open(), h.check()))
	holds(1)

	// The same token under another URI.
	otherPIN := t.TempDir() + "/pin"
	rig.OK(t, os.WriteFile(otherPIN, []byte(softhsm.PIN), 0o600))
	rig.OK(t, h.Rotate(t.Context(), ports.KeyStore(strings.Replace(string(token.Store()), token.PINFile, otherPIN, 1))))
	holds(1)

	clone := newHost(t, hub)
	rig.OK(t, os.CopyFS(clone.Config.DataDir, os.DirFS(h.Config.DataDir)))
	rig.OK(t, clone.Reset(t.Context()))
	holds(1)

	rig.OK(t, h.Rotate(t.Context(), "file"))
	holds(0)
	rig.OK(t, cmp.Or(h.Rotate(t.Context(), token.Store()), h.Reset(t.Context())))
	holds(0)
}

func TestCleanUpSparesTheKeyInUseWhileItsFileIsGone(t *testing.T) {
	token, h := softhsm.InProcess(t), newHost(t, newHub(t))
	hookErr := errors.New("the reload failed")
	h.Config.KeyStore, h.Config.Installed = token.Store(), func(context.Context, ports.HostIdentity) error { return hookErr }
	rig.OK(t, h.restart().enroll())
	rig.OK(t, os.Remove(h.Config.DataDir+"/agent.key"))
	hookErr = nil
	rig.OK(t, h.check())
	rig.OK(t, h.rotate())
}

// Containers and machines from one image can share the directory's path and the machine id.
func TestACloneThatEnrollsSparesTheOriginalsKeyInASharedToken(t *testing.T) {
	for _, replace := range []bool{true, false} {
		t.Run(fmt.Sprint("replace ", replace), func(t *testing.T) {
			token, hub := softhsm.InProcess(t), newHub(t)
			h := enrolledHost(t, hub)
			h.write(".owner", []byte("ID the-original"))
			rig.OK(t, h.Rotate(t.Context(), token.Store()))
			original := h.Stored().Key

			h.Config.Token, h.Config.KeyStore = hub.token(), token.Store()
			if replace {
				rig.OK(t, h.restart().Replace(t.Context()))
			} else {
				rig.OK(t, h.Dir.Erase())
				rig.OK(t, h.restart().enroll())
			}
			rig.OK(t, h.rotate())
			value(h.device.Open(t.Context(), original))(t)

			h.Config.Token = hub.token()
			rig.OK(t, h.restart().Replace(t.Context()))
			if objects := token.Objects(); len(objects) != 4 {
				t.Errorf("the token holds %v, want the original's pair and the clone's", objects)
			}
		})
	}
}
