package e2e_test

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/records"
	"cyphers.example/scout/test/rig/relay"
)

const proxyLogin = "ann:s3cret"

// join carries a client's bytes to a port on loopback and back, once it has told the client so.
func join(client net.Conn, port, granted string) {
	defer client.Close()
	server, err := net.Dial("tcp", "127.0.0.1:"+port)
	if err != nil {
		return
	}
	_, _ = io.WriteString(client, granted)
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}

// webProxy wants a login, takes every name for loopback, and opens tunnels to the ports that are allowed.
func webProxy(allowed func(port string) bool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		switch port := r.URL.Port(); {
		case r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(proxyLogin)):
			w.WriteHeader(http.StatusProxyAuthRequired)
		case r.Method == http.MethodGet:
			(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Host = "127.0.0.1:" + port }}).ServeHTTP(w, r)
		case !allowed(port):
			w.WriteHeader(http.StatusForbidden)
		default:
			if client, _, err := http.NewResponseController(w).Hijack(); err == nil {
				join(client, port, "HTTP/1.1 200 OK\r\n\r\n")
			}
		}
	}
}

// socksProxy is webProxy for SOCKS 5.
func socksProxy(t *testing.T) string {
	listener := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(client net.Conn) {
		read := func(n int) []byte {
			data := make([]byte, n)
			_, _ = io.ReadFull(client, data)
			return data
		}
		field := func(skip int) string { return string(read(int(read(skip + 1)[skip]))) }
		field(1)
		_, _ = client.Write([]byte{5, 2})
		if field(1)+":"+field(0) != proxyLogin {
			_ = client.Close()
			return
		}
		_, _ = client.Write([]byte{1, 0})
		field(4)
		join(client, fmt.Sprint(binary.BigEndian.Uint16(read(2))), "\x05\x00\x00\x01\x00\x00\x00\x00\x00\x00")
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go serve(client)
		}
	}()
	return listener.Addr().String()
}

func TestEveryPortGoesThroughTheProxyOrElseDirectly(t *testing.T) {
	t.Parallel()
	hub, name := programs.NewHub(t), records.New(t, "127.0.0.1")
	hub.Do("init", "--host", name.Host).OK()
	invitation := hub.Serve().Invite("--uses", "20")
	noWayOut := records.New(t, "127.0.0.1").Bin(t) // it does not know the Hub's name
	direct := name.Bin(t)

	var tunnels atomic.Int32
	serve := func(start func(http.Handler) *httptest.Server, allowed func(string) bool) (*httptest.Server, string) {
		server := start(webProxy(allowed))
		t.Cleanup(server.Close)
		return server, strings.Replace(server.URL, "//", "//"+proxyLogin+"@", 1)
	}
	_, open := serve(httptest.NewServer, func(string) bool { return true })
	_, counting := serve(httptest.NewServer, func(string) bool { return tunnels.Add(1) > 0 })
	_, onlyEnroll := serve(httptest.NewServer, func(port string) bool { return strings.HasSuffix(hub.EnrollAddr, ":"+port) })
	_, notPKI := serve(httptest.NewServer, func(port string) bool { return !strings.HasSuffix(hub.PKIAddr, ":"+port) })
	secureServer, secure := serve(httptest.NewTLSServer, func(string) bool { return true })
	roots := "SSL_CERT_FILE=" + tempFile(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secureServer.Certificate().Raw})))
	host := func(t *testing.T, bin string, env ...string) *programs.Scout {
		scout := programs.NewScout(t)
		scout.Bin, scout.Env = bin, env
		return scout
	}

	for what, c := range map[string]struct {
		bin string
		env []string
	}{
		"http":            {noWayOut, []string{"HTTPS_PROXY=" + open}},
		"https":           {noWayOut, []string{"https_proxy=" + secure, roots}},
		"socks5":          {noWayOut, []string{"HTTPS_PROXY=socks5://" + proxyLogin + "@" + socksProxy(t)}},
		"HTTP_PROXY":      {noWayOut, []string{"HTTPS_PROXY=" + notPKI, "HTTP_PROXY=" + notPKI}},
		"NO_PROXY":        {direct, []string{"HTTPS_PROXY=" + counting, "NO_PROXY=" + name.Host}},
		"a port, refused": {direct, []string{"HTTPS_PROXY=" + onlyEnroll}},
	} {
		t.Run(what, func(t *testing.T) {
			scout := host(t, c.bin, c.env...)
			scout.Enroll(invitation).OK()
			scout.Run().AwaitConnected(true)
			scout.Do("doctor").OK() // it fetches the CRL
		})
	}
	if tunnels.Load() > 0 {
		t.Error("NO_PROXY was ignored")
	}

	t.Run("a proxy that is down or hangs", func(t *testing.T) {
		scout, hanging := host(t, direct), relay.New(t, hub.PKIAddr)
		hanging.Silence()
		scout.Enroll(invitation).OK()
		for _, addr := range []string{rig.FreeAddr(t), hanging.Addr} {
			scout.Env = []string{"HTTPS_PROXY=http://" + addr}
			report(t, scout, "alive", "true").OK()
		}
	})
	t.Run("a refusal is named when there is no other way", func(t *testing.T) {
		scout := host(t, noWayOut, "HTTPS_PROXY="+onlyEnroll)
		scout.Enroll(invitation).OK()
		report(t, scout, "alive", "true").Fails(fault.Unreachable, "proxy", "403")
	})
	t.Run("a setting that cannot be used is named without its password", func(t *testing.T) {
		enrolled := host(t, direct)
		enrolled.Enroll(invitation).OK()
		for _, setting := range []string{"http://ann:s3cret%zz@proxy.test:3128", "http://ann:1/s3cret@proxy.test", "ann:s3cret@proxy.test:port", "ftp://ann:s3cret@proxy.test:21"} {
			enrolled.Env = []string{"HTTPS_PROXY=" + setting}
			failed := host(t, noWayOut, enrolled.Env...).Enroll(invitation).Fails(fault.Unreachable, "HTTPS_PROXY cannot be used")
			doctor := enrolled.Do("doctor")
			if !strings.Contains(doctor.Stdout, "HTTPS_PROXY cannot be used") || strings.Contains(failed.Stderr+doctor.Stdout+doctor.Stderr, "s3cret") {
				t.Errorf("with %s:\n%s%s", setting, failed.Stderr, doctor.Stdout)
			}
		}
	})
}
