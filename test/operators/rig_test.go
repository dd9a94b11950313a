package operators

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

const password = "correct horse battery"

func fileHolding(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// remoteHub is a serving Hub, with what an operator elsewhere knows of it.
type remoteHub struct {
	*programs.Hub
	t     *testing.T
	pin   string
	caPEM []byte
}

func startHub(t *testing.T, serveArgs ...string) *remoteHub {
	t.Helper()
	h := &remoteHub{Hub: programs.StartHub(t, serveArgs...), t: t}
	h.pin = programs.JSON[programs.Invitation](h.Do("fingerprint", "--json")).CA
	reply, err := http.Get("http://" + h.PKIAddr + "/ca.pem")
	rig.OK(t, err)
	defer reply.Body.Close()
	h.caPEM = rig.Must(io.ReadAll(reply.Body))
	return h
}

func (h *remoteHub) addUser(name, role string) {
	h.t.Helper()
	h.Do("user", "add", name, "--role", role, "--password-file", fileHolding(h.t, []byte(password))).OK()
}

// remote is a command of an operator who has no data directory.
func remote(addr, user, password string, args ...string) programs.Command {
	return programs.Command{
		Args:  slices.Concat([]string{"scout-hub"}, args, []string{"--admin-url", "https://" + addr, "--user", user, "--password-file", "-"}),
		Stdin: password + "\n",
	}
}

// as runs a remote command under the Hub's pin.
func (h *remoteHub) as(addr, user, password string, args ...string) programs.Result {
	h.t.Helper()
	return remote(addr, user, password, append(args, "--ca-fingerprint", h.pin)...).Run(h.t)
}

func (h *remoteHub) trust() *tls.Config {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(h.caPEM)
	return &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13}
}

// whoAmI logs in to the admin API from a source address, as any HTTP client would.
func (h *remoteHub) whoAmI(from net.IP, user, password string, header http.Header) (status int, body string) {
	request := rig.Must(http.NewRequestWithContext(h.t.Context(), http.MethodGet, "https://"+h.AdminAddr+"/v1/whoami", nil))
	if header != nil {
		request.Header = header.Clone()
	}
	request.SetBasicAuth(user, password)
	reply, err := (&http.Transport{TLSClientConfig: h.trust(), DialContext: dialer(from).DialContext, DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	content, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(content)
}

// subscriber logs in to NATS from a source address, with nothing but nats.go.
func (h *remoteHub) subscriber(from net.IP, user, password string, options ...nats.Option) (*nats.Conn, error) {
	conn, err := nats.Connect("tls://"+h.NATSAddr, append(options,
		nats.Secure(h.trust()), nats.UserInfo(user, password), nats.SetCustomDialer(dialer(from)), nats.NoReconnect(), nats.Timeout(rig.Timeout))...)
	if err == nil {
		h.t.Cleanup(conn.Close)
	}
	return conn, err
}

func dialer(from net.IP) *net.Dialer { return &net.Dialer{LocalAddr: &net.TCPAddr{IP: from}} }

func loopback() net.IP { return net.IPv4(127, 0, 0, 1) }

// remoteIP is a source address that is not loopback. The Hub still listens on loopback alone.
func remoteIP(t *testing.T) net.IP {
	t.Helper()
	for _, addr := range rig.Must(net.InterfaceAddrs()) {
		if own, ok := addr.(*net.IPNet); ok && own.IP.To4() != nil && !own.IP.IsLoopback() {
			return own.IP
		}
	}
	t.Fatal("this test needs the machine to have an IPv4 address besides loopback")
	return nil
}

// listen serves each connection to a new loopback port, and closes it.
func listen(t *testing.T, serve func(net.Conn)) (addr string) {
	listener := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() { defer conn.Close(); serve(conn) }()
		}
	}()
	return listener.Addr().String()
}

// via returns an address whose connections reach target from a source address.
func via(t *testing.T, from net.IP, target string) string {
	return listen(t, func(near net.Conn) {
		far, err := dialer(from).Dial("tcp", target)
		if err != nil {
			return
		}
		go func() { _, _ = io.Copy(far, near); far.Close() }()
		_, _ = io.Copy(near, far)
	})
}
