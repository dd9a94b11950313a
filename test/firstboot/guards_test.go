package firstboot

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestARequestFromAnyoneButTheOperatorChangesNothing(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t)
	_, earlierCode, _ := strings.Cut(startSetup(t, hub), "?")
	hub.Kill()
	url := startSetup(t, hub)
	_, code, _ := strings.Cut(url, "=")
	before := filesOf(t, hub)

	for name, change := range map[string]func(*http.Request){
		"no code":                  func(r *http.Request) { r.URL.RawQuery = "" },
		"a part of the code":       func(r *http.Request) { r.URL.RawQuery = "code=" + code[:len(code)-1] },
		"an earlier start's code":  func(r *http.Request) { r.URL.RawQuery = earlierCode },
		"a foreign Origin":         func(r *http.Request) { r.Header.Set("Origin", "https://example.org") },
		"another local Origin":     func(r *http.Request) { r.Header.Set("Origin", "http://127.0.0.1:1") },
		"a hidden Origin":          func(r *http.Request) { r.Header.Set("Origin", "null") },
		"a foreign Host":           func(r *http.Request) { r.Host = "example.org"; r.Header.Set("Origin", "http://example.org") },
		"a Host that sounds local": func(r *http.Request) { r.Host = "localhost.example.org"; r.Header.Del("Origin") },
	} {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			request := submission(t, url, everything())
			request.Method = method
			change(request)
			if status, page := send(request); status != http.StatusForbidden || strings.Contains(page, code) {
				t.Errorf("%s with %s: status %d:\n%s", method, name, status, page)
			}
		}
	}
	// The Hub may hang up before all of it is sent.
	if status, _ := send(submission(t, url, fields{"hosts": "127.0.0.1", "padding": strings.Repeat("x", 2<<20)})); status == http.StatusOK {
		t.Error("a form of 2 MiB was taken")
	}
	wantNoDeployment(t, hub, before)

	// A tunnel may end at another name and port.
	request := submission(t, url, everything())
	request.Host = "localhost:1"
	request.Header.Set("Origin", "http://localhost:1")
	if status, page := send(request); status != http.StatusOK {
		t.Errorf("through a tunnel: status %d:\n%s", status, page)
	}
}

func TestOfManySubmissionsOnlyOneCounts(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t)
	url := startSetup(t, hub)

	// Each holds its body back until the first is being read, so that they overlap.
	statuses, pages := make([]int, 4), make([]string, 4)
	var answered, sent sync.WaitGroup
	sent.Add(len(statuses))
	for i := range statuses {
		form := everything()
		form["admin_name"] = fmt.Sprint("admin-", i)
		request := submission(t, url, form)
		request.Body = io.NopCloser(io.MultiReader(pause(func() { sent.Done(); sent.Wait() }), request.Body))
		answered.Go(func() { statuses[i], pages[i] = send(request) })
	}
	answered.Wait()
	hub.AwaitReady()

	users, pins := programs.JSON[[]struct{ Name string }](hub.Do("user", "list", "--json")), pinsOf(hub)
	if len(users) != 1 {
		t.Fatalf("the users are %v", users)
	}
	for i, status := range statuses {
		won := users[0].Name == fmt.Sprint("admin-", i)
		if won != (status == http.StatusOK) || won == strings.Contains(pages[i], "changed nothing") || !strings.Contains(pages[i], pins.CA) {
			t.Errorf("%s was added, and submission %d got %d:\n%s", users[0].Name, i, status, pages[i])
		}
	}
}

// pause is an empty reader that takes its time.
type pause func()

func (p pause) Read([]byte) (int, error) { p(); return 0, io.EOF }

func TestThePageListensOnlyOnLoopback(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t)
	_, port, _ := net.SplitHostPort(rig.FreeAddr(t))
	for _, host := range []string{"", "0.0.0.0", "::", "192.0.2.1", "hub.example.org"} {
		hub.Start("--setup", "--setup-addr", net.JoinHostPort(host, port)).Wait().Fails(fault.Usage, "loopback", "ssh -L")
	}
}

func TestAHubThatIsStoppedAtThePageEndsCleanly(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t)
	startSetup(t, hub)
	before := filesOf(t, hub)
	hub.Stop().OK()
	wantNoDeployment(t, hub, before)
}
