package faults

import (
	"bufio"
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// pour sends an opening and then filler without end. It returns what the server said, and
// fails if the server takes in as much as its memory cap.
func pour(t *testing.T, conn net.Conn, opening, filler string) string {
	t.Helper()
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(rig.Timeout))
	said := make(chan []byte)
	go func() { answer, _ := io.ReadAll(conn); said <- answer }()
	block := []byte(strings.Repeat(filler, 1<<16/len(filler)))
	sent, err := io.WriteString(conn, opening)
	for ; err == nil && sent < memoryCap; sent += len(block) {
		_, err = conn.Write(block)
	}
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the server had not hung up after %d bytes", sent)
	}
	return string(<-said)
}

func TestEndlessInputIsCutOffOnEveryPort(t *testing.T) {
	t.Parallel()
	hub := startCapped(t)
	scout := hub.Enroll()
	secure := func(addr string) net.Conn { return must(tls.Dial("tcp", addr, hub.tls))(t) }
	plain := func(addr string) net.Conn { return must(net.Dial("tcp", addr))(t) }

	const post = "POST /enroll HTTP/1.1\r\nHost: hub\r\n"
	for addr, dial := range map[string]func(string) net.Conn{hub.EnrollAddr: secure, hub.AdminAddr: secure, hub.PKIAddr: plain, hub.metricsAddr: plain} {
		for _, c := range []struct{ opening, filler, status string }{
			{post + "Content-Length: 99999999999\r\n\r\n", "a", "413"},
			{post + "Transfer-Encoding: chunked\r\n\r\n", "b\r\n{{{{{{{{{{{\r\n", "413"},
			{post + "X-Long: ", "a", "431"},
			{post, "X: y\r\n", "431"},
		} {
			if said := pour(t, dial(addr), c.opening, c.filler); !strings.HasPrefix(said, "HTTP/1.1 "+c.status) {
				t.Errorf("%s answered %q with %.200q, want %s", addr, c.opening, said, c.status)
			}
		}
	}

	asScout := hub.tls.Clone()
	asScout.Certificates = []tls.Certificate{must(tls.LoadX509KeyPair(scout.File("agent.crt"), scout.File("agent.key")))(t)}
	const login = "CONNECT {\"verbose\":false}\r\n"
	for _, opening := range []string{
		"CONNECT {", login + "PUB ", login + "PUB scout." + scout.Status().AgentID + ".report.big 99999999\r\n",
	} {
		conn := plain(hub.NATSAddr)
		must(bufio.NewReader(conn).ReadString('\n'))(t) // INFO
		pour(t, tls.Client(conn, asScout), opening, "a")
	}
	hub.Connect()
}

func newCSR(t *testing.T, name string) string {
	key := must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))(t)
	der := must(x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{Subject: pkix.Name{CommonName: name}}, key))(t)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der}))
}

func post(t *testing.T, client *http.Client, url string, body []byte) (status int, answer []byte) {
	reply, err := client.Post(url, "application/json", bytes.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	defer reply.Body.Close()
	return reply.StatusCode, must(io.ReadAll(reply.Body))(t)
}

func TestAnEnrollmentPastALimitIsRefusedAndSpendsNoToken(t *testing.T) {
	t.Parallel()
	hub := startCapped(t)
	invitation, client := hub.Invite(), hub.client()
	long := func(n int) string { return strings.Repeat("x", n) }
	labels := func(count, name, value int) identity.Labels {
		all := identity.Labels{}
		for i := range count {
			all[fmt.Sprintf("%0*d", name, i)] = long(value)
		}
		return all
	}
	enroll := func(change func(*message.EnrollRequest)) (int, []byte) {
		request := message.EnrollRequest{
			CSR: newCSR(t, long(253)), Token: lineage.Token(invitation.Token),
			Hostname: long(253), Location: long(253), Segment: identity.Segment(long(63)), Labels: labels(64, 63, 255),
		}
		change(&request)
		return post(t, client, invitation.HubURL+"/enroll", must(json.Marshal(request))(t))
	}
	for name, c := range map[string]struct {
		status int
		limit  string
		change func(*message.EnrollRequest)
	}{
		"body":        {413, "65536", func(r *message.EnrollRequest) { r.CSR += long(64 << 10) }},
		"name":        {400, "253", func(r *message.EnrollRequest) { r.CSR = newCSR(t, long(254)) }},
		"host name":   {400, "253", func(r *message.EnrollRequest) { r.Hostname += "x" }},
		"location":    {400, "253", func(r *message.EnrollRequest) { r.Location += "x" }},
		"segment":     {400, "63", func(r *message.EnrollRequest) { r.Segment += "x" }},
		"labels":      {400, "64", func(r *message.EnrollRequest) { r.Labels = labels(65, 2, 1) }},
		"label name":  {400, "63", func(r *message.EnrollRequest) { r.Labels = labels(1, 64, 1) }},
		"label value": {400, "255", func(r *message.EnrollRequest) { r.Labels = labels(1, 1, 256) }},
	} {
		if status, answer := enroll(c.change); status != c.status || !bytes.Contains(answer, []byte(c.limit)) {
			t.Errorf("past the limit on %s: %d %s", name, status, answer)
		}
	}
	if status, answer := enroll(func(*message.EnrollRequest) {}); status != http.StatusOK {
		t.Errorf("at every limit: %d %s", status, answer)
	}
}

func TestReportsAndPoliciesPastALimitAreRefused(t *testing.T) {
	t.Parallel()
	hub := startCapped(t)
	scout := hub.Connect()
	given := func(command programs.Command, input string) programs.Result {
		command.Stdin = input
		return command.Run(t)
	}
	ofSize := func(n int) string { return `"` + strings.Repeat("x", n-2) + `"` }

	given(scout.Command("report", "kind0"), ofSize(256<<10+1)).Fails(fault.Usage, "262144")
	for i := range 32 {
		given(scout.Command("report", fmt.Sprint("kind", i)), ofSize(256<<10)).OK()
	}
	given(scout.Command("report", "one-more"), "{}").Fails(fault.Usage, "32")
	given(scout.Command("report", "kind0"), "{}").OK()

	var rules []string
	for i := range 3000 {
		rules = append(rules, fmt.Sprintf(`{"resource":"spiffe://scout.internal/agent/s%d/*","accept":["spiffe://scout.internal/hub"],"revocation_check":"required"}`, i))
	}
	given(hub.Command("policy", "apply", "--force", "-"), `{"rules":[`+strings.Join(rules, ",")+`]}`).Fails(fault.Usage, "262144")
	hub.Connect()
}
