package rig

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
)

type recorder struct {
	testing.TB
	said []string
}

func (v *recorder) Fatalf(format string, args ...any) {
	v.said = append(v.said, "fail: "+fmt.Sprintf(format, args...))
}

func (v *recorder) Skipf(format string, args ...any) {
	v.said = append(v.said, "skip: "+fmt.Sprintf(format, args...))
}

func TestMissingProgramSkipsButFailsUnderCI(t *testing.T) {
	for ci, want := range map[string]string{"": "skip: no-such-program", "true": "fail: no-such-program"} {
		t.Setenv("CI", ci)
		v := &recorder{TB: t}
		Need(v, "sh", "no-such-program")
		if len(v.said) == 0 || !strings.HasPrefix(v.said[0], want) {
			t.Errorf("CI=%q: got %q, want %q", ci, v.said, want)
		}
	}
}

func TestFreeAddrsAreDistinctBindableAndNotEphemeral(t *testing.T) {
	first, last := ephemeralPorts()
	seen := map[string]bool{}
	for range 600 { // enough for chance alone to repeat one
		addr := FreeAddr(t)
		if port := int(netip.MustParseAddrPort(addr).Port()); seen[addr] || first <= port && port <= last {
			t.Fatalf("%s is a repeat or ephemeral", addr)
		}
		seen[addr] = true
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			t.Fatal(err)
		}
		listener.Close()
	}
}
