package workloads

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// poser returns a workload's certificate with the kind of key that Hubs and hosts have, followed by every CA that might help it.
func poser(t *testing.T, hub *programs.Hub) (host, tls.Certificate) {
	addRule(hub, "shop --all-hosts --any-caller --key-type p384 --dns shop.example.org")
	app, dir := join(t, hub, "app-01", "app").await("shop"), t.TempDir()+"/tls"
	app.do(programs.Command{Args: []string{"scout", "workload", "files", dir}}).OK()
	pair := pairIn(dir)
	for _, ca := range rig.Must(pki.ParseCertificates([]byte(read(dir+"/bundle.pem") + read(app.File("ca.crt"))))) {
		pair.Certificate = append(pair.Certificate, ca.Raw)
	}
	return app, pair
}

// impostor counts the handshakes that were tried with it, and those that a client completed.
type impostor struct{ tried, trusted atomic.Int64 }

func impersonate(t *testing.T, addr, greeting string, pair tls.Certificate) *impostor {
	listener, seen := rig.Must(net.Listen("tcp", addr)), new(impostor)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				fmt.Fprint(conn, greeting)
				shown := false
				err := tls.Server(conn, &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
					shown = true
					return &pair, nil
				}}).HandshakeContext(t.Context())
				if err == nil {
					seen.trusted.Add(1)
				}
				if shown {
					seen.tried.Add(1)
				}
			}()
		}
	}()
	return seen
}

func TestAWorkloadOnTheHubsOwnPortsIsNotTakenForIt(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	app, pair := poser(t, hub)
	invitation := hub.Invite()
	hub.Kill()
	ports := map[string]*impostor{
		"enrollment": impersonate(t, hub.EnrollAddr, "", pair), "admin": impersonate(t, hub.AdminAddr, "", pair),
		"NATS": impersonate(t, hub.NATSAddr, `INFO {"tls_required":true,"max_payload":1024}`+"\r\n", pair),
	}

	programs.NewScout(t).Enroll(invitation).Fails(fault.Trust)
	app.Do("rotate").Fails(fault.Trust)
	app.do(programs.Command{Args: strings.Fields("scout workload jwt --audience db")}).Fails(fault.Unreachable)
	for _, trust := range []string{"--ca-fingerprint=" + invitation.CA, "--ca-file=" + app.File("ca.crt")} {
		programs.Command{
			Args: strings.Fields("scout-hub agent list --user alice --password-file - --admin-url https://" + hub.AdminAddr + " " + trust), Stdin: "a password of some length",
		}.Run(t).Fails(fault.Trust)
	}
	for name, port := range ports {
		rig.Eventually(t, "a handshake on the "+name+" port", func() bool { return port.tried.Load() > 0 })
		if port.trusted.Load() > 0 {
			t.Errorf("the workload was trusted on the %s port", name)
		}
	}
}

// The cluster's port has the same test in test/cluster.
func TestAWorkloadIsNotTakenForAHostOnAnyPort(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	app, pair := poser(t, hub)
	own := rig.Must(tls.LoadX509KeyPair(app.File("agent.crt"), app.File("agent.key")))
	presenting := func(pair tls.Certificate) *tls.Config {
		return &tls.Config{InsecureSkipVerify: true, GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }}
	}
	ask := func(pair tls.Certificate, method, url string) (status int, code fault.Code) {
		request := rig.Must(http.NewRequestWithContext(t.Context(), method, "https://"+url, strings.NewReader("{}")))
		response, err := (&http.Transport{TLSClientConfig: presenting(pair), DisableKeepAlives: true}).RoundTrip(request)
		rig.OK(t, err)
		defer response.Body.Close()
		var problem struct{ Code fault.Code }
		rig.OK(t, json.NewDecoder(response.Body).Decode(&problem))
		return response.StatusCode, problem.Code
	}
	for method, paths := range map[string][]string{
		http.MethodGet:  {wire.HubPath, wire.PolicyPath, wire.HostTrustPath, wire.WorkloadsPath, wire.WorkloadTrustPath},
		http.MethodPost: {wire.ReceiptPath, wire.WorkloadCertificatePath, wire.WorkloadTokenPath},
	} {
		for _, path := range paths {
			_, posing := ask(pair, method, hub.EnrollAddr+path)
			if _, genuine := ask(own, method, hub.EnrollAddr+path); posing != fault.CertificateUnknown || genuine == posing {
				t.Errorf("%s answers the workload %q, and the host %q", path, posing, genuine)
			}
		}
	}
	if status, _ := ask(pair, http.MethodGet, hub.AdminAddr+"/v1/agents"); status != http.StatusUnauthorized {
		t.Errorf("the admin API answers %d", status)
	}
	connect := func(pair tls.Certificate) error {
		conn, err := nats.Connect("tls://"+hub.NATSAddr, nats.Secure(presenting(pair)), nats.NoReconnect(), nats.Timeout(rig.Timeout))
		conn.Close()
		return err
	}
	if posing, genuine := connect(pair), connect(own); !errors.Is(posing, nats.ErrAuthorization) || genuine != nil {
		t.Errorf("NATS answers the workload %v, and the host %v", posing, genuine)
	}
}
