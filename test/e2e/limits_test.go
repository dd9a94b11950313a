package e2e_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

func labels(count, keySize, valueSize int) map[string]string {
	all := map[string]string{}
	for i := range count {
		all[fmt.Sprintf("%0*d", keySize, i)] = strings.Repeat("v", valueSize)
	}
	return all
}

func TestTheHubRefusesWhatIsPastALimitAndKeepsTheToken(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(read(t, hub.Enroll().File("ca.crt"))))
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true, ExpectContinueTimeout: rig.Timeout}}
	invitation := hub.Invite()
	post := func(url, body string, status int, code fault.Code) {
		t.Helper()
		request := rig.Must(http.NewRequest(http.MethodPost, url+"/enroll", strings.NewReader(body)))
		// A body that is sent after its refusal could meet a reset.
		request.Header = http.Header{"Content-Type": {"application/json"}, "Expect": {"100-continue"}}
		reply, err := client.Do(request)
		rig.OK(t, err)
		defer reply.Body.Close()
		var problem struct{ Code, Detail, Hint string }
		rig.OK(t, json.NewDecoder(reply.Body).Decode(&problem))
		explained := problem.Detail != "" && problem.Hint != "" && reply.Header.Get("Content-Type") == "application/problem+json"
		if reply.StatusCode != status || problem.Code != string(code) || code != "" && !explained {
			t.Errorf("…%s: %s, %+v", body[max(len(body)-60, 0):], reply.Status, problem)
		}
	}
	csr := func(name string) string {
		request, err := pki.NewRequest(name, forge.Key(t))
		rig.OK(t, err)
		return string(request)
	}
	type fields = map[string]any
	body := func(extra fields) string {
		all := fields{"csr_pem": csr("host"), "enrollment_token": invitation.Token}
		for name, value := range extra {
			all[name] = value
		}
		encoded, err := json.Marshal(all)
		rig.OK(t, err)
		return string(encoded)
	}
	x := func(count int) string { return strings.Repeat("x", count) }

	for _, malformed := range []string{
		body(fields{"csr_pem": csr(x(254))}), body(fields{"hostname": x(254)}), body(fields{"location": x(254)}),
		body(fields{"segment": x(64)}), body(fields{"segment": "a.b"}),
		body(fields{"labels": labels(65, 2, 1)}), body(fields{"labels": labels(1, 64, 1)}), body(fields{"labels": labels(1, 1, 256)}),
		body(fields{"csr_pem": "not PEM"}), body(fields{"csr_pem": nil}), body(fields{"unknown": 1}), body(nil) + "{}",
	} {
		post(invitation.HubURL, malformed, http.StatusBadRequest, fault.Malformed)
	}
	fullest := body(fields{"csr_pem": csr(x(253)), "hostname": x(253), "location": x(253), "segment": x(63), "labels": labels(64, 63, 255)})
	fullest += strings.Repeat(" ", 64<<10-len(fullest))
	post(invitation.HubURL, fullest+" ", http.StatusRequestEntityTooLarge, fault.TooLarge)
	post(invitation.HubURL, body(fields{"enrollment_token": "guess"}), http.StatusUnauthorized, fault.TokenUnknown)
	post("http://"+hub.EnrollAddr, body(nil), http.StatusUpgradeRequired, fault.TLSRequired)

	post(invitation.HubURL, fullest, http.StatusOK, "")
	post(invitation.HubURL, body(nil), http.StatusForbidden, fault.TokenSpent)
}

func TestTheLatestReportOfEachKindIsKeptWithinLimits(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Enroll()
	report(t, scout, "disk", `{"free_gb": 12}`).OK()
	awaitHealthy(t, scout.Run())
	scout.Do("report", "disk", tempFile(t, `{"free_gb": 3}`)).OK()

	largest := `"` + strings.Repeat("<", 256<<10-2) + `"`
	report(t, scout, "large", largest).OK()
	report(t, scout, "large", largest+" ").Fails(fault.Usage, "larger than")
	report(t, scout, "disk", "{").Fails(fault.Usage, "not JSON")
	report(t, scout, "a.b", "1").Fails(fault.Usage, "a.b")
	report(t, scout, strings.Repeat("k", 64), "1").Fails(fault.Usage, "63")
	for kind := 3; kind <= 32; kind++ {
		report(t, scout, fmt.Sprintf("%063d", kind), "1").OK()
	}
	report(t, scout, "one-more", "1").Fails(fault.Usage, "32")

	stored := map[string]json.RawMessage{}
	for _, report := range show(hub, scout.Status().AgentID).Reports {
		stored[report.Kind] = report.Body
	}
	var disk map[string]int
	var large string
	rig.OK(t, json.Unmarshal(stored["disk"], &disk))
	rig.OK(t, json.Unmarshal(stored["large"], &large))
	if len(stored) != 32 || disk["free_gb"] != 3 || `"`+large+`"` != largest {
		t.Errorf("%d kinds, disk %v, and a large one of %d bytes", len(stored), disk, len(large))
	}
}

func TestAReportWaitsForAHubThatIsRestarting(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Connect()
	hub.Kill()
	report(t, scout, "late", "1", "--timeout", "1s").Fails(fault.Unreachable, "not confirmed")
	sending := scout.Command("report", "late", tempFile(t, "2"), "--timeout", "3m").Start(t)
	hub.Serve()
	sending.Wait().OK()
	if reports := show(hub, scout.Status().AgentID).Reports; len(reports) != 1 || string(reports[0].Body) != "2" {
		t.Errorf("the Hub has %s", reports)
	}
}
