package broker

import (
	"net"
	"testing"

	"golang.org/x/sys/unix"

	"cyphers.example/scout/test/rig"
)

func TestAnAcceptedSocketInheritsTheStallTimeout(t *testing.T) {
	listener := rig.Must((&net.ListenConfig{Control: endStalls}).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer listener.Close()
	defer rig.Must(net.Dial("tcp", listener.Addr().String())).Close()
	accepted := rig.Must(listener.Accept())
	defer accepted.Close()
	rig.OK(t, rig.Must(accepted.(*net.TCPConn).SyscallConn()).Control(func(fd uintptr) {
		if got := rig.Must(unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT)); got != int(stallTimeout.Milliseconds()) {
			t.Errorf("it is %d ms", got)
		}
	}))
}
