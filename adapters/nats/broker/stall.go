package broker

import (
	"cmp"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// stallTimeout is how long a client may take none of the bytes that wait for it. A load balancer
	// before a slow link takes none until its own buffer has drained. Pings find a dead client sooner.
	stallTimeout = 2 * time.Minute
	// writeTimeout is the time for the largest policy on the slowest link. The library's deadline ignores progress.
	writeTimeout = 10 * time.Minute
)

// endStalls has the kernel end a stalled connection. Accepted sockets inherit this from their listener.
func endStalls(_, _ string, listener syscall.RawConn) error {
	var err error
	failed := listener.Control(func(fd uintptr) {
		err = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(stallTimeout.Milliseconds()))
	})
	return cmp.Or(failed, err)
}
