package cluster

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/enrollapi/wire"
	natswire "cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
)

func (h client) tls() *tls.Config {
	return trustAny(tls.Certificate{Certificate: [][]byte{h.Cert.Raw}, PrivateKey: h.Key})
}

// call posts a request, or gets if there is none.
func call[Reply any](t *testing.T, from client, addr, path string, request any) (reply Reply, status int) {
	t.Helper()
	method, body := http.MethodGet, []byte(nil)
	if request != nil {
		method, body = http.MethodPost, rig.Must(json.Marshal(request))
	}
	sent := rig.Must(http.NewRequestWithContext(t.Context(), method, "https://"+addr+path, bytes.NewReader(body)))
	sent.Header.Set("Content-Type", "application/json")
	response, err := (&http.Transport{TLSClientConfig: from.tls(), DisableKeepAlives: true}).RoundTrip(sent)
	rig.OK(t, err)
	defer response.Body.Close()
	rig.OK(t, json.NewDecoder(response.Body).Decode(&reply))
	return reply, response.StatusCode
}

func (h client) connect(addr string) (*nats.Conn, error) {
	return nats.Connect("tls://"+addr, nats.Secure(h.tls()), nats.CustomInboxPrefix(natswire.Subjects(h.id).Inbox()), nats.NoReconnect(), nats.Timeout(rig.Timeout))
}

func TestWorkloadsThroughEveryHub(t *testing.T) {
	t.Parallel()
	c := start(t)
	a, b, keyless := c.hubs[0], c.hubs[1], c.hubs[2]
	web := apply(a.Invite("--label", "role=web").Token).granted(t, a.EnrollAddr)
	other := apply(a.Invite("--label", "role=web").Token).granted(t, a.EnrollAddr)
	conn := rig.Must(web.connect(keyless.NATSAddr))
	defer conn.Close()
	notices := rig.Must(conn.SubscribeSync(natswire.Subjects(web.id).Workloads()))
	rig.OK(t, conn.Flush())
	var told workload.Versions
	await := func(newer func(workload.Versions) int64) {
		t.Helper()
		for before := newer(told); newer(told) <= before; {
			notice, err := notices.NextMsg(rig.Timeout)
			rig.OK(t, err)
			rig.OK(t, json.Unmarshal(notice.Data, &told))
		}
	}

	a.Do("workload", "add", "shop", "--label", "role=web", "--any-caller", "--key-type", "p384").OK()
	await(func(v workload.Versions) int64 { return v.Rules })
	if trust, status := call[workload.Trust](t, web, keyless.EnrollAddr, wire.WorkloadTrustPath, nil); status != http.StatusOK || len(trust.CRLs) != 1 {
		t.Fatalf("got %d and %d CRLs", status, len(trust.CRLs))
	}
	posing := web
	posing.Key = newKey()
	request := workload.CertificateRequest{Name: "shop", CSR: string(rig.Must(pki.NewRequest("shop", posing.Key)))}
	if _, status := call[struct{}](t, web, keyless.EnrollAddr, wire.WorkloadCertificatePath, request); status != http.StatusServiceUnavailable {
		t.Fatalf("a Hub without the key answers %d", status)
	}
	issue := func(to client) *x509.Certificate {
		reply, _ := call[workload.CertificateReply](t, to, a.EnrollAddr, wire.WorkloadCertificatePath, request)
		return rig.Must(pki.ParseCertificates([]byte(reply.Chain)))[0]
	}
	posing.Cert = issue(web)
	others := issue(other)
	if reply, _ := call[workload.TokenReply](t, web, a.EnrollAddr, wire.WorkloadTokenPath, workload.TokenRequest{Name: "shop", Audience: []string{"api"}}); reply.Token == "" {
		t.Fatal("got no token")
	}
	if certs, tokens := a.gauge("workload_certificates_total"), a.gauge("workload_tokens_total"); certs != 2 || tokens != 1 {
		t.Fatalf("counted %d certificates and %d tokens", certs, tokens)
	}
	passesNowhere(t, posing, a)

	beat := rig.Must(json.Marshal(message.Heartbeat{Warnings: []message.Warning{{Code: message.WorkloadRenewalOverdue}}, WorkloadCount: 1}))
	var reply message.HeartbeatReply
	rig.OK(t, json.Unmarshal(rig.Must(conn.Request(natswire.Subjects(web.id).Heartbeat(), beat, rig.Timeout)).Data, &reply))
	if reply.Workloads.Rules != told.Rules {
		t.Fatalf("the heartbeat's reply has %+v after the notice %+v", reply.Workloads, told)
	}
	rig.Eventually(t, "the overdue host to be counted", func() bool { return b.gauge("agents_workload_renewal_overdue") == 1 })

	b.Do("agent", "revoke", string(other.id)).OK()
	await(func(v workload.Versions) int64 { return v.CRL })
	awaitInCRL(t, keyless, others)
	b.Do("agent", "set", string(web.id), "--unlabel", "role").OK()
	await(func(v workload.Versions) int64 { return v.Assignments })
	awaitInCRL(t, keyless, posing.Cert)
}

// passesNowhere presents a workload's certificate on each port that has TLS.
func passesNowhere(t *testing.T, posing client, h *member) {
	t.Helper()
	for path, request := range map[string]any{
		wire.HubPath: nil, wire.PolicyPath: nil, wire.WorkloadsPath: nil, wire.WorkloadTrustPath: nil,
		wire.WorkloadCertificatePath: workload.CertificateRequest{}, wire.WorkloadTokenPath: workload.TokenRequest{},
		wire.EnrollPath: posing.apply(posing.token, newKey()).EnrollRequest,
	} {
		if problem, status := call[struct{ Code string }](t, posing, h.EnrollAddr, path, request); problem.Code != "certificate_unknown" {
			t.Errorf("%s answers %d %s", path, status, problem.Code)
		}
	}
	if _, status := call[struct{}](t, posing, h.AdminAddr, "/v1/agents", nil); status != http.StatusUnauthorized {
		t.Errorf("the admin API answers %d", status)
	}
	if _, err := posing.connect(h.NATSAddr); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("NATS answers %v", err)
	}
	route := rig.Must(net.Dial("tcp", h.clusterAddr))
	defer route.Close()
	rig.OK(t, route.SetDeadline(time.Now().Add(rig.Timeout)))
	if _, err := tls.Client(route, posing.tls()).Read(make([]byte, 1)); err == nil || !strings.Contains(err.Error(), "remote error: tls") {
		t.Errorf("the cluster port answers %v", err)
	}
}

func awaitInCRL(t *testing.T, h *member, cert *x509.Certificate) {
	t.Helper()
	rig.Eventually(t, fmt.Sprint(cert.SerialNumber, " to be in the CRL"), func() bool {
		_, body := get(h.PKIAddr, "/workload/crl.pem")
		block, _ := pem.Decode([]byte(body))
		return block != nil && slices.ContainsFunc(rig.Must(x509.ParseRevocationList(block.Bytes)).RevokedCertificateEntries,
			func(entry x509.RevocationListEntry) bool { return entry.SerialNumber.Cmp(cert.SerialNumber) == 0 })
	})
}
