// Package caller finds out who is at the other end of a Unix socket, and which rules pick them.
package caller

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Credentials are those that the caller had when it connected.
type Credentials struct {
	UID, GID uint32
	Groups   []uint32
	// PID is 0 for a process in a namespace that Scout cannot see.
	PID int32
}

// Caller is the process that made one connection.
type Caller struct {
	Credentials
	host *Host
	// process is a pidfd, or nil if there is none to be had.
	process *os.File
	open    context.Context
	close   context.CancelFunc

	mu   sync.Mutex
	unit *lookup[unit]
}

// Identify reads the credentials of a connection that has just been accepted. It never waits.
func (h *Host) Identify(conn *net.UnixConn) (*Caller, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	c := &Caller{host: h}
	var readErr error
	if err := errors.Join(raw.Control(func(fd uintptr) { readErr = c.read(int(fd)) }), readErr); err != nil {
		return nil, err
	}
	c.open, c.close = context.WithCancel(context.Background())
	return c, nil
}

// Close ends any lookup, and releases the pidfd.
func (c *Caller) Close() {
	c.close()
	if c.process != nil {
		c.process.Close()
	}
}

func (c *Caller) read(socket int) error {
	peer, err := unix.GetsockoptUcred(socket, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	}
	c.UID, c.GID, c.PID = peer.Uid, peer.Gid, peer.Pid
	if c.Groups, err = peerGroups(socket); err != nil {
		return err
	}
	c.process = peerProcess(socket, int(peer.Pid))
	return nil
}

// peerGroups asks for SO_PEERGROUPS, for which package unix has no function.
func peerGroups(socket int) ([]uint32, error) {
	for groups := make([]uint32, 16); ; {
		size := uint32(4 * len(groups))
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(socket), unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch errno {
		case 0:
			return groups[:size/4], nil
		case unix.ERANGE:
			groups = make([]uint32, size/4)
		case unix.ENOPROTOOPT: // before Linux 4.13, where only the primary group counts
			return nil, nil
		default:
			return nil, errno
		}
	}
}

// peerProcess opens a pidfd. Before Linux 6.5 that goes by the number, which another process may have
// taken since the caller connected. So a unit counts only if it also runs as the caller's user.
func peerProcess(socket, pid int) *os.File {
	fd, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	if errors.Is(err, unix.ENOPROTOOPT) {
		fd, err = unix.PidfdOpen(pid, 0)
	}
	if err != nil {
		return nil
	}
	// Go's poller takes only a file that does not block.
	if err := unix.SetNonblock(fd, true); err != nil {
		unix.Close(fd)
		return nil
	}
	return os.NewFile(uintptr(fd), "pidfd")
}

// alive uses poll, since Scout may not signal another user's process.
func (c *Caller) alive() (alive bool) {
	if raw, err := c.process.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { alive = !exited(fd) }) // a closed file leaves it false
	}
	return alive
}

// awaitExit also returns when the Caller is closed.
func (c *Caller) awaitExit() {
	if raw, err := c.process.SyscallConn(); err == nil {
		_ = raw.Read(exited)
	}
}

func exited(pidfd uintptr) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return err != nil || ready > 0
		}
	}
}
