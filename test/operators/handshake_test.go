package operators

import (
	"bufio"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestBothProgramsTellTheFailuresOfAConnectionApart(t *testing.T) {
	t.Parallel()
	h, other := startHub(t), startHub(t)
	invitation := h.Invite()
	serveTLS := func(highest uint16) string {
		config, _ := rig.SelfSignedTLS(t)
		config.MinVersion, config.MaxVersion = tls.VersionTLS12, highest
		return listen(t, func(conn net.Conn) { _ = tls.Server(conn, config).Handshake() })
	}
	for name, port := range map[string]struct {
		addr string
		kind fault.Kind
		says string
	}{
		"plain HTTP":          {h.PKIAddr, fault.Transport, "probably not speaking TLS"},
		"NATS":                {h.NATSAddr, fault.Transport, "probably not speaking TLS"},
		"a port that ends it": {listen(t, func(conn net.Conn) { _, _ = conn.Read(make([]byte, 1)) }), fault.Transport, "probably not speaking TLS"},
		"another Hub":         {other.EnrollAddr, fault.Trust, "not trusted as your Hub"},
		"another TLS server":  {serveTLS(tls.VersionTLS13), fault.Trust, "not trusted as your Hub"},
		"TLS 1.2":             {serveTLS(tls.VersionTLS12), fault.Protocol, "TLS 1.3"},
		"nothing":             {rig.FreeAddr(t), fault.Unreachable, "cannot reach"},
	} {
		t.Run(name, func(t *testing.T) {
			misled := invitation
			misled.HubURL = "https://" + port.addr
			programs.NewScout(t).Enroll(misled).Fails(port.kind, port.says, "hint:")
			remote(port.addr, "scout", "scout", "agent", "list", "--ca-fingerprint", h.pin).Run(t).Fails(port.kind, port.says, "hint:")
		})
	}
}

func TestPlainHTTPIsSentToTheHTTPSAddress(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	for _, addr := range []string{h.EnrollAddr, h.AdminAddr} {
		silent := rig.Must(net.Dial("tcp", addr))
		t.Cleanup(func() { silent.Close() })

		request := rig.Must(http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+addr+"/v1/whoami", nil))
		request.SetBasicAuth("scout", "scout")
		request.Header.Set("X-Request-Id", "probe-7")
		reply, err := new(http.Transport).RoundTrip(request)
		rig.OK(t, err)
		body := string(rig.Must(io.ReadAll(reply.Body)))
		reply.Body.Close()
		if reply.StatusCode != http.StatusUpgradeRequired || reply.Header.Get("X-Request-Id") != "probe-7" || !strings.Contains(body, "https://"+addr) {
			t.Errorf("%s: %s %v %s", addr, reply.Status, reply.Header, body)
		}
	}
}

func TestAPlainNATSClientIsToldThatTLSIsRequired(t *testing.T) {
	t.Parallel()
	conn := rig.Must(net.Dial("tcp", startHub(t).NATSAddr))
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(rig.Timeout))
	replies := bufio.NewReader(conn)
	if greeting := rig.Must(replies.ReadString('\n')); !strings.Contains(greeting, `"tls_required":true`) {
		t.Errorf("the greeting is %s", greeting)
	}
	rig.Must(io.WriteString(conn, `CONNECT {"user":"scout","pass":"scout"}`+"\r\nPING\r\n"))
	rest, _ := io.ReadAll(replies) // it may end in a reset
	if strings.Contains(string(rest), "PONG") {
		t.Errorf("served without TLS: %q", rest)
	}
}
