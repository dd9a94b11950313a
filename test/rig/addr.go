package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"syscall"
	"testing"
)

const lowestPort = 10000

// FreeAddr returns a loopback address that stays the test's own until it ends, so a
// server can bind it late, or again after a restart.
//
// The port lies outside the range that the kernel hands out by itself. Holding its UDP
// twin keeps other tests off it, in this process or another.
func FreeAddr(t testing.TB) string {
	t.Helper()
	first, last := ephemeralPorts()
	for range 10000 {
		port := lowestPort + rand.IntN(1<<16-lowestPort)
		if first <= port && port <= last {
			continue
		}
		addr := fmt.Sprintf("127.0.0.1:%d", port)
		claim, err := net.ListenPacket("udp", addr)
		if err != nil {
			continue
		}
		if bindable(addr) {
			t.Cleanup(func() { _ = claim.Close() })
			return addr
		}
		_ = claim.Close()
	}
	t.Fatalf("no free loopback port from %d up, outside the ephemeral range %d-%d", lowestPort, first, last)
	return ""
}

func bindable(addr string) bool {
	// A child that was forked meanwhile would keep the probe listening until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	probe, err := net.Listen("tcp", addr)
	return err == nil && probe.Close() == nil
}

func ephemeralPorts() (first, last int) {
	content, _ := os.ReadFile("/proc/sys/net/ipv4/ip_local_port_range")
	if _, err := fmt.Sscan(string(content), &first, &last); err != nil {
		return 32768, 65535
	}
	return first, last
}
