package e2e_test

import (
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

// proxyTo returns the environment for a proxy that alone knows hub.test, and takes it to be at addr.
func proxyTo(t *testing.T, addr string) []string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodConnect || r.Host != "hub.test:7443" {
			t.Errorf("the proxy was asked to %s %s", r.Method, r.Host)
			return
		}
		server, err := net.Dial("tcp", addr)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer server.Close()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			t.Error(err)
			return
		}
		defer client.Close()
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		}()
		_, _ = io.Copy(client, server)
	}))
	t.Cleanup(proxy.Close)
	return []string{"HTTPS_PROXY=" + proxy.URL}
}

func TestAHostBehindAProxyEnrollsAndRotatesWithThePinEndToEnd(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t, "--public-url", "https://hub.test")
	invitation, scout := hub.Invite(), programs.NewScout(t)
	inspecting := impostor(t, showing(forge.Root(t, "the proxy's CA").Leaf(t, hubURI, x509.ExtKeyUsageServerAuth)))
	scout.Env = proxyTo(t, strings.TrimPrefix(inspecting, "https://"))
	scout.Enroll(invitation).Fails(fault.Trust, "Nothing was sent")

	scout.Env = proxyTo(t, hub.EnrollAddr)
	scout.Enroll(invitation).OK()
	scout.Do("rotate").OK()
	hub.Stop().OK()
	scout.Do("rotate").Fails(fault.Unreachable, "proxy", "502")
}
