package control

import (
	"bytes"
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// troubled is a Scout whose device is away, and whose Hub never answers.
type troubled struct{ reports chan []byte }

func (troubled) Status() agent.Status { return agent.Status{AgentID: "a1", Running: true} }

func (troubled) Rotate(_ context.Context, store ports.KeyStore) error {
	return fault.KeyStore.Errorf("%s is 100%% away", store).Hint("plug it in")
}

func (s troubled) Report(ctx context.Context, _ identity.ReportKind, body []byte) error {
	s.reports <- body
	<-ctx.Done()
	close(s.reports)
	return fault.Unreachable.Errorf("no answer")
}

func TestTheSocketWorksAtAnyPathAndGoesWithItsServer(t *testing.T) {
	for _, name := range []string{"short", strings.Repeat("long", 50)} {
		dir := filepath.Join(rig.ShortTempDir(t), name)
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		stop := Serve(dir, troubled{})
		if status, err := (Client{dir}).Status(t.Context()); err != nil || status.AgentID != "a1" {
			t.Errorf("%.10s: got %+v, %v", name, status, err)
		}
		stop()
		left, _ := os.ReadDir(dir)
		if _, err := (Client{dir}).Status(t.Context()); !errors.Is(err, ErrNotRunning) || len(left) > 0 {
			t.Errorf("%.10s: after the stop: %v, and the files %v", name, err, left)
		}
	}
}

func TestTheSocketOfAKilledScoutIsNoObstacle(t *testing.T) {
	dir := rig.ShortTempDir(t)
	dead, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(dir, socketName)})
	if err != nil {
		t.Fatal(err)
	}
	dead.SetUnlinkOnClose(false)
	dead.Close()
	if _, err := (Client{dir}).Status(t.Context()); !errors.Is(err, ErrNotRunning) {
		t.Errorf("got %v", err)
	}
	defer Serve(dir, troubled{})()
	if _, err := (Client{dir}).Status(t.Context()); err != nil {
		t.Error(err)
	}
}

func TestAnErrorKeepsItsKindAndHint(t *testing.T) {
	dir := t.TempDir()
	defer Serve(dir, troubled{})()
	_, err := Client{dir}.Rotate(t.Context(), "tpm")
	if fault.KindOf(err) != fault.KeyStore || err.Error() != "tpm is 100% away" || fault.HintOf(err) != "plug it in" {
		t.Errorf("got %v of kind %d, with the hint %q", err, fault.KindOf(err), fault.HintOf(err))
	}
}

func TestWorkEndsWhenItsCallerLeaves(t *testing.T) {
	dir, scout := t.TempDir(), troubled{make(chan []byte)}
	defer Serve(dir, scout)()
	ctx, leave := context.WithCancel(t.Context())
	largest := bytes.Repeat([]byte{0xff}, message.MaxSize)
	go func() { _ = Client{dir}.Report(ctx, "disk", largest, time.Hour) }()
	if body := <-scout.reports; !bytes.Equal(body, largest) {
		t.Errorf("%d bytes arrived", len(body))
	}
	leave()
	select {
	case <-scout.reports:
	case <-time.After(rig.Timeout):
		t.Error("the report is still being sent")
	}
}
