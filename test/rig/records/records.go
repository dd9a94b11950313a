// Package records gives a name several address records, for Scouts in the test's process and for the
// built program. It changes nothing on this machine, and no query leaves the process.
package records

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

var names sync.Map // from a name with its last dot to its addresses

// The resolver is replaced before any test runs, since it has no lock. It still reads /etc/hosts.
func init() {
	net.DefaultResolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		go answer(server)
		return client, nil
	}}
}

// Name is a host name that resolves in this process until the test ends.
type Name struct {
	Host string
	ips  []string
}

// New makes up a name for these IPv4 addresses.
func New(t testing.TB, ips ...string) Name {
	name := Name{Host: "hub-" + strings.ToLower(rand.Text()[:10]) + ".test", ips: ips}
	names.Store(name.Host+".", ips)
	t.Cleanup(func() { names.Delete(name.Host + ".") })
	return name
}

// Bin returns a folder for programs.Scout.Bin. Its scout runs in a mount namespace, and knows only this name.
func (n Name) Bin(t testing.TB) string {
	t.Helper()
	rig.Need(t, "unshare", "mount")
	dir, flags := t.TempDir(), "--mount"
	if os.Getuid() != 0 {
		flags += " --map-root-user"
	}
	for file, content := range map[string]string{
		"hosts":    strings.Join(n.ips, " "+n.Host+"\n") + " " + n.Host + "\n",
		"nsswitch": "hosts: files\n",
		// By default the C library gives only a name's first line, so Go's own resolver is asked for.
		"scout": fmt.Sprintf(`#!/bin/sh
GODEBUG=netdns=go exec unshare %s sh -ec 'mount --bind "$0/hosts" /etc/hosts; mount --bind "$0/nsswitch" /etc/nsswitch.conf; exec "$@"' %q %q "$@"
`, flags, dir, filepath.Join(programs.Dir(t), "scout")),
	} {
		syscall.ForkLock.RLock() // a child that was forked meanwhile would hold the script open for writing
		err := os.WriteFile(filepath.Join(dir, file), []byte(content), 0o755)
		syscall.ForkLock.RUnlock()
		rig.OK(t, err)
	}
	return dir
}

// answer serves one query, in the framing of DNS over TCP.
func answer(conn net.Conn) {
	defer conn.Close()
	var size uint16
	if binary.Read(conn, binary.BigEndian, &size) != nil {
		return
	}
	var message dnsmessage.Message
	query := make([]byte, size)
	if _, err := io.ReadFull(conn, query); err != nil || message.Unpack(query) != nil {
		return
	}
	question := message.Questions[0]
	message.Response, message.Authoritative, message.Additionals = true, true, nil
	if ips, known := names.Load(question.Name.String()); !known {
		message.RCode = dnsmessage.RCodeNameError
	} else if question.Type == dnsmessage.TypeA {
		for _, ip := range ips.([]string) {
			message.Answers = append(message.Answers, dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body:   &dnsmessage.AResource{A: netip.MustParseAddr(ip).As4()},
			})
		}
	}
	reply := rig.Must(message.Pack())
	_, _ = conn.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
}
