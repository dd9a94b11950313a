package client

import (
	"bytes"
	"net"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

func TestAGreetingWithoutEndIsRefused(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Write(bytes.Repeat([]byte("x"), 2<<20))
			_ = conn.Close()
		}
	}()
	_, err = Dialer{}.Connect(t.Context(), "tls://"+listener.Addr().String(), "a1", ports.Handshake{})
	if fault.KindOf(err) != fault.Protocol || !strings.Contains(err.Error(), "greeting is longer") {
		t.Errorf("got %v", err)
	}
}
