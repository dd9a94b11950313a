package systemd

import (
	"context"
	"net"
	"path/filepath"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
)

// manager listens as systemd does, and returns a check of the next message.
func manager(t *testing.T, watchdogMicroseconds string) (expect func(string)) {
	path := filepath.Join(rig.ShortTempDir(t), "notify")
	socket, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	_ = socket.SetDeadline(time.Now().Add(rig.Timeout))
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", watchdogMicroseconds)
	return func(want string) {
		t.Helper()
		message := make([]byte, 256)
		if n, _, err := socket.ReadFrom(message); err != nil || string(message[:n]) != want {
			t.Fatalf("got %q, %v; want %q", message[:n], err, want)
		}
	}
}

func TestTheWatchdogIsFedOnlyWhileAlive(t *testing.T) {
	expect := manager(t, "3000")
	ctx, stop := context.WithCancel(t.Context())
	alive := make(chan bool)
	go Run(ctx, func() bool { return <-alive })

	expect("READY=1")
	alive <- true
	expect("WATCHDOG=1")
	alive <- false
	alive <- false
	stop()
	close(alive)
	expect("STOPPING=1")
}

func TestWithoutAWatchdogOnlyStatesAreSent(t *testing.T) {
	expect := manager(t, "")
	ctx, stop := context.WithCancel(t.Context())
	go Run(ctx, nil)
	expect("READY=1")
	stop()
	expect("STOPPING=1")
}
