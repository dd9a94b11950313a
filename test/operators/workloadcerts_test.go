package operators

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/hubtest"
	"cyphers.example/scout/test/rig/programs"
)

// plainHost is a host with nothing but an HTTP client.
type plainHost struct {
	hub    *remoteHub
	id     string
	client *http.Transport
}

func (h *remoteHub) plainHost(name string) plainHost {
	key, host := forge.Key(h.t), plainHost{hub: h, client: &http.Transport{TLSClientConfig: h.trust(), DisableKeepAlives: true}}
	var reply message.EnrollReply
	if status := host.post(wire.EnrollPath, hubtest.Request(lineage.Token(h.Invite("--name", name).Token), name, key), &reply); status != http.StatusOK {
		h.t.Fatalf("enrolling answers %d", status)
	}
	config := h.trust()
	config.Certificates = []tls.Certificate{served(reply.Certificate, key)}
	return plainHost{h, string(reply.AgentID), &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
}

func served(chain string, key *ecdsa.PrivateKey) tls.Certificate {
	return rig.Must(tls.X509KeyPair([]byte(chain), rig.Must(pki.EncodePrivateKey(key))))
}

// post returns the status, or 0 if there was no reply.
func (p plainHost) post(path string, request, reply any) int {
	sent := rig.Must(http.NewRequest(http.MethodPost, "https://"+p.hub.EnrollAddr+path, bytes.NewReader(rig.Must(json.Marshal(request)))))
	sent.Header.Set("Content-Type", "application/json")
	response, err := p.client.RoundTrip(sent)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	if json.NewDecoder(response.Body).Decode(reply) != nil {
		return 0
	}
	return response.StatusCode
}

func (p plainHost) certificate(t *testing.T) tls.Certificate {
	t.Helper()
	const name workload.Name = "shop"
	key := forge.Key(t)
	var reply workload.CertificateReply
	if status := p.post(wire.WorkloadCertificatePath, workload.CertificateRequest{Name: name, CSR: string(rig.Must(pki.NewRequest("any", key)))}, &reply); status != http.StatusOK {
		t.Fatalf("asking for %s answers %d", name, status)
	}
	return served(reply.Chain, key)
}

func (p plainHost) token(name workload.Name) int {
	return p.post(wire.WorkloadTokenPath, workload.TokenRequest{Name: name, Audience: []string{"api"}}, new(workload.TokenReply))
}

func TestAWorkloadGetsNoPasswordFromAnOperatorsCommand(t *testing.T) {
	t.Parallel()
	root := forge.Root(t, "Acme Root")
	admin, company := root.Leaf(t, "urn:acme:admin", x509.ExtKeyUsageServerAuth, func(c *x509.Certificate) { c.DNSNames = []string{"localhost"} }), root.CA(t, "Acme Workloads")
	keyFile := func(of forge.Holder) string { return fileHolding(t, rig.Must(pki.EncodePrivateKey(of.Key))) }
	h := startHub(t, "--admin-cert", fileHolding(t, pki.EncodeCertificates(admin.Cert)), "--admin-key", keyFile(admin))
	h.addUser("alice", "admin")
	rootFile := fileHolding(t, pki.EncodeCertificates(root.Cert))
	h.list(renamed(h.AdminAddr), "--ca-file", rootFile).OK()
	h.Do("key", "prepare", "workload-ca", "--ca-cert", fileHolding(t, pki.EncodeCertificates(company.Cert, root.Cert)), "--ca-key", keyFile(company)).OK()

	add := func(name, dns string) programs.Result {
		return h.Do("workload", "add", name, "--all-hosts", "--any-caller", "--key-type", "p384", "--dns", dns)
	}
	add("shop", "localhost").Fails(fault.Usage, "a name of the Hub")
	add("own", "{name}").OK()
	add("shop", "shop.example.org").OK()
	host := h.plainHost("localhost")
	if status := host.token("own"); status != http.StatusForbidden {
		t.Errorf("a host named as the admin API gets %d", status)
	}

	posing := &tls.Config{Certificates: []tls.Certificate{host.certificate(t)}}
	var heard atomic.Int64
	addr := listen(t, func(conn net.Conn) {
		n, _ := tls.Server(conn, posing).Read(make([]byte, 1))
		heard.Add(int64(n))
	})
	for _, trust := range [][]string{
		{"--ca-file", rootFile}, {"--ca-fingerprint", pinOf(root.Cert)}, {"--ca-file", fileHolding(t, h.caPEM)}, {"--ca-fingerprint", h.pin},
	} {
		h.list(renamed(addr), trust...).Fails(fault.Trust)
	}
	invitation := h.Invite()
	invitation.HubURL = "https://" + addr
	if programs.NewScout(t).Enroll(invitation).Fails(fault.Trust); heard.Load() != 0 {
		t.Error("the workload was sent a request")
	}
}

func TestAHostThatAsksForTokensInALoopStarvesNobody(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.Do("workload", "add", "shop", "--all-hosts", "--any-caller", "--key-type", "p384").OK()
	greedy, other := h.plainHost("greedy"), h.plainHost("other")
	greedy.client.DisableKeepAlives = false
	defer greedy.client.CloseIdleConnections()

	var given, throttled atomic.Int64
	var done atomic.Bool
	var loops sync.WaitGroup
	stop := func() { done.Store(true); loops.Wait() }
	defer stop()
	began := time.Now()
	for range 8 {
		loops.Go(func() {
			for !done.Load() {
				switch greedy.token("shop") {
				case http.StatusOK:
					given.Add(1)
				case http.StatusTooManyRequests:
					throttled.Add(1)
				}
			}
		})
	}
	rig.Eventually(t, "the loops to be throttled", func() bool { return throttled.Load() > 100 })
	if status := other.token("shop"); status != http.StatusOK {
		t.Errorf("another host gets %d", status)
	}
	other.certificate(t)
	greedy.certificate(t)
	h.Do("agent", "list").OK()
	if stop(); given.Load() > 192+5*int64(1+time.Since(began).Seconds()) {
		t.Errorf("the Hub signed %d tokens in %s", given.Load(), time.Since(began))
	}
}

func TestABackupHoldsAllThatWorkloadsNeed(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.Do("workload", "add", "shop", "--all-hosts", "--any-caller", "--key-type", "p384", "--dns", "{name}.{label.site}.example.org").OK()
	h.Do("settings", "set", "jwt_issuer=https://id.example.org").OK()
	kept, gone := h.plainHost("kept"), h.plainHost("gone")
	h.Do("agent", "set", kept.id, gone.id, "--label", "site=north").OK()
	first, second := gone.certificate(t).Leaf, kept.certificate(t).Leaf
	h.Do("agent", "revoke", gone.id).OK()
	state := func() string {
		return h.Do("workload", "export").OK().Stdout + h.Do("workload", "show", "shop").OK().Stdout + h.Do("settings", "show").OK().Stdout +
			h.Do("bundle").OK().Stdout + h.Do("bundle", "--format", "jwks").OK().Stdout
	}
	before, file := state(), filepath.Join(t.TempDir(), "backup")
	h.Do("backup", file).OK()
	h.Kill()
	rig.OK(t, os.RemoveAll(h.Dir))
	h.Do("restore", file).OK()
	h.Serve()

	if after := state(); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
	if renewed := kept.certificate(t).Leaf; !bytes.Equal(renewed.AuthorityKeyId, first.AuthorityKeyId) || kept.token("shop") != http.StatusOK {
		t.Error("the restored Hub does not sign with both keys")
	}
	h.Do("agent", "revoke", kept.id).OK()
	reply, err := http.Get("http://" + h.PKIAddr + pki.CRLPath(pki.CertificateFingerprint(rig.Must(pki.ParseCertificates([]byte(h.Do("bundle").Stdout)))[0])))
	rig.OK(t, err)
	defer reply.Body.Close()
	listed := map[string]bool{}
	for _, entry := range rig.Must(x509.ParseRevocationList(rig.Must(io.ReadAll(reply.Body)))).RevokedCertificateEntries {
		listed[entry.SerialNumber.String()] = true
	}
	if !listed[first.SerialNumber.String()] || !listed[second.SerialNumber.String()] {
		t.Errorf("the CRL lists %v", listed)
	}
}
