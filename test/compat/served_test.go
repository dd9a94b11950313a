//go:build compat

package compat

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
)

func TestNoRouteIsGone(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		paths := urlPaths(release.source(t))
		released, current := release.newProbe(t), today(t).newProbe(t)
		for port := range released.urls {
			for _, method := range []string{http.MethodGet, http.MethodPost} {
				routes := released.routes(port, method, paths)
				kept := current.routes(port, method, slices.Collect(maps.Keys(routes)))
				if len(routes) == 0 && method == http.MethodGet {
					t.Errorf("found no route on the release's %s port, so this check is broken", port)
				}
				for path, status := range routes {
					if got, served := kept[path]; !served {
						t.Errorf("the route is gone from the %s port: %s %s", port, method, path)
					} else if got != status {
						t.Errorf("%s %s on the %s port answered %d, and answers %d", method, path, port, status, got)
					}
				}
			}
		}
	})
}

var urlPath = regexp.MustCompile(`^(?:[A-Z]+ )?((?:/[a-z][a-z0-9._-]*)+/?)$`)

// urlPaths are all the constants that could be a route. One that ends in a slash takes the CA's pin.
func urlPaths(s source) (paths []string) {
	for _, c := range s.constants {
		switch match := urlPath.FindStringSubmatch(c.value); {
		case match == nil:
		case strings.HasSuffix(match[1], "/"):
			paths = append(paths, match[1]+"PIN", match[1]+"PIN/more")
		default:
			paths = append(paths, match[1])
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// probe asks a Hub's HTTP ports, as an admin.
type probe struct {
	t      *testing.T
	urls   map[string]string
	pin    string
	client *http.Client
}

func (v version) newProbe(t *testing.T) probe {
	metrics := rig.FreeAddr(t)
	hub := v.newHub(t).Init().Serve("--metrics-addr", metrics)
	hub.Do("user", "add", "alice", "--role", "admin", "--new-password-file", write(t, password)).OK()
	roots := x509.NewCertPool()
	p := probe{
		t: t, pin: strings.TrimPrefix(hub.Invite().CA, "sha256:"),
		urls: map[string]string{
			"admin": "https://" + hub.AdminAddr, "enrollment": "https://" + hub.EnrollAddr, "PKI": "http://" + hub.PKIAddr, "metrics": "http://" + metrics,
		},
		client: &http.Client{Timeout: rig.Timeout, Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}},
	}
	if _, pem := p.ask("PKI", http.MethodGet, "/ca.pem"); !roots.AppendCertsFromPEM([]byte(pem)) {
		t.Fatalf("the route is gone from the Hub of %s: GET /ca.pem", v.name)
	}
	return p
}

// routes gives the status of each path that is answered differently from a made-up one.
func (p probe) routes(port, method string, paths []string) map[string]int {
	const madeUp = "/made-up"
	noStatus, noBody := p.ask(port, method, madeUp)
	found := map[string]int{}
	for _, path := range paths {
		own := strings.Replace(path, "PIN", p.pin, 1)
		status, body := p.ask(port, method, own)
		if status != http.StatusMethodNotAllowed && (status != noStatus || body != strings.ReplaceAll(noBody, madeUp, own)) {
			found[path] = status
		}
	}
	return found
}

// ask posts broken JSON, so that no route acts.
func (p probe) ask(port, method, path string) (status int, reply string) {
	var body io.Reader
	if method == http.MethodPost {
		body = strings.NewReader("{")
	}
	request, err := http.NewRequest(method, p.urls[port]+path, body)
	rig.OK(p.t, err)
	request.Header.Set("Content-Type", "application/json")
	request.SetBasicAuth("alice", password)
	response, err := p.client.Do(request)
	rig.OK(p.t, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	rig.OK(p.t, err)
	return response.StatusCode, string(content)
}

func TestNoServedMetricIsGone(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		wantKept(t, "metric", release.metrics(t), today(t).metrics(t))
	})
}

var (
	metricType  = regexp.MustCompile(`(?m)^# TYPE (scout_.+)$`)
	metricLabel = regexp.MustCompile(`(?m)^(scout_\w+)\{(.*)\}`)
	labelName   = regexp.MustCompile(`(\w+)="`)
)

// metrics lists each metric that the two programs serve with its type, and with each of its labels.
func (v version) metrics(t *testing.T) (found []string) {
	hubAddr, scoutAddr := rig.FreeAddr(t), rig.FreeAddr(t)
	hub, scout := v.newHub(t).Init().Serve("--metrics-addr", hubAddr), v.newScout(t)
	scout.Enroll(hub.Invite()).OK()
	connect(hub, scout, "--metrics-addr", scoutAddr)
	for _, addr := range []string{hubAddr, scoutAddr} {
		var text string
		rig.Eventually(t, "metrics at "+addr, func() bool { text = scrape(addr); return text != "" })
		for _, match := range metricType.FindAllStringSubmatch(text, -1) {
			found = append(found, match[1])
		}
		for _, match := range metricLabel.FindAllStringSubmatch(text, -1) {
			for _, label := range labelName.FindAllStringSubmatch(match[2], -1) {
				found = append(found, match[1]+" by "+label[1])
			}
		}
	}
	return found
}

func TestNoNATSSubjectIsGone(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		printer, err := filepath.Abs("testdata/subjects/main.go")
		rig.OK(t, err)
		subjects := func(v version) []string {
			printed, err := output(v.src, "go", "run", printer)
			rig.OK(t, err)
			return strings.Fields(printed)
		}
		wantKept(t, "NATS subject", subjects(release), subjects(today(t)))
	})
}
