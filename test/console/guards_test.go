package console

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/chromedp/chromedp"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/browser"
	"cyphers.example/scout/test/rig/programs"
)

type reply struct {
	status  int
	body    string
	cookies []*http.Cookie
}

func send(t *testing.T, method, target, form string, edit func(*http.Request)) reply {
	t.Helper()
	request := rig.Must(http.NewRequestWithContext(t.Context(), method, target, strings.NewReader(form)))
	request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	edit(request)
	answer, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	rig.OK(t, err)
	defer answer.Body.Close()
	return reply{answer.StatusCode, string(rig.Must(io.ReadAll(answer.Body))), answer.Cookies()}
}

func TestOnlyTheBrowserThatHadTheCodeGetsAnything(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	hub.Do("console", "--console-addr", "0.0.0.0:0").Fails(fault.Usage, "loopback")
	c := startConsole(t, hub.Command)
	root := rig.Must(url.Parse(c.root))
	origin, plain := "http://"+root.Host, func(*http.Request) {}
	if send(t, "GET", c.url(0), "", func(r *http.Request) { r.Host = "rebound.example" }).status != http.StatusForbidden {
		t.Fatal("a foreign Host got in with the code")
	}
	cookie := send(t, "GET", c.url(0), "", plain).cookies[0]
	if !cookie.HttpOnly || cookie.Path != root.Path {
		t.Errorf("the cookie is %v", cookie)
	}
	with := func(header ...string) func(*http.Request) {
		return func(r *http.Request) {
			if r.AddCookie(cookie); len(header) > 0 {
				r.Header.Set(header[0], header[1])
			}
		}
	}
	for name, got := range map[string]reply{
		"no code":                        send(t, "GET", origin+"/", "", plain),
		"the path alone":                 send(t, "GET", c.root+"hosts", "", plain),
		"the cookie alone":               send(t, "GET", origin+"/hosts", "", with()),
		"a wrong cookie":                 send(t, "GET", c.root, "", func(r *http.Request) { r.AddCookie(&http.Cookie{Name: cookie.Name, Value: "x"}) }),
		"an empty code":                  send(t, "GET", c.root+"?code=", "", plain),
		"the used code":                  send(t, "GET", c.url(0), "", plain),
		"a form without the cookie":      send(t, "POST", c.root+"add", "uses=1", plain),
		"a foreign Host":                 send(t, "GET", c.root, "", func(r *http.Request) { r.AddCookie(cookie); r.Host = "rebound.example:" + root.Port() }),
		"another site's form":            send(t, "POST", c.root+"add", "uses=1", with("Origin", "https://other.example")),
		"a form from another local port": send(t, "POST", c.root+"add", "uses=1", with("Origin", "http://127.0.0.1:1")),
		"a form from a sandbox":          send(t, "POST", c.root+"add", "uses=1", with("Origin", "null")),
	} {
		if got.status != http.StatusForbidden || len(got.cookies) > 0 || strings.Contains(got.body, root.Path) || strings.Contains(got.body, "@node") {
			t.Errorf("%s: %d %s", name, got.status, got.body)
		}
	}
	if made := hub.Events("--action", "token.create"); len(made) > 0 {
		t.Errorf("a stranger made %+v", made)
	}
	if own, next := send(t, "POST", c.root+"add", "uses=1", with("Origin", origin)), send(t, "GET", c.url(1), "", plain); own.status != http.StatusSeeOther || len(next.cookies) != 1 {
		t.Errorf("its own form gets %d, and the next code %d", own.status, next.status)
	}
}

func TestAnotherLocalSiteGetsNothingFromTheBrowser(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	b := startConsole(t, hub.Command).open()
	var cookies atomic.Int64
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cookies.Add(int64(len(r.Cookies())))
		// It has somehow learned the path.
		fmt.Fprintf(w, `<html><form method=post action="%sadd"><input name=uses value=1><button>Go</button></form>`, b.root)
	}))
	defer other.Close()
	ctx, closeTab := chromedp.NewContext(b.Context, chromedp.WithListener(func(any) {}))
	defer closeTab()
	b.Context = ctx
	b.Submit(ok, chromedp.Navigate(other.URL))
	b.click(http.StatusForbidden, "button")
	b.want("h1", "Another site")
	b.Look("refusal")
	if made := hub.Events("--action", "token.create"); len(made) > 0 || cookies.Load() > 0 {
		t.Errorf("it got %d cookies, and made %+v", cookies.Load(), made)
	}
}

func TestThePageSaysWhenTheHubIsAwayOrTheSessionHasEndedAndCarriesOn(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	b, laptop := openAs(t, hub, "alice", "--role", "admin")
	local := startConsole(t, hub.Command).open()
	b.visit(ok, "audit?follow=1")

	hub.Stop().OK()
	b.await("main", "The Hub is away", "tries again by itself")
	b.Look("away")
	local.visit(http.StatusServiceUnavailable, "hosts")
	local.want("main", "The Hub is away", "scout-hub serve")
	hub.Serve()
	b.await("main", "Audit log", "session.start")
	local.await("main", "No hosts yet")

	laptop.Do("logout").OK()
	b.await("main", "Your session has ended", "scout-hub login")
	b.Look("ended")
	laptop.LogIn(hub, "alice")
	b.await("main", "Audit log", "session.end")

	rig.OK(t, syscall.Kill(hub.PID(), syscall.SIGSTOP))
	b.await("main", "The Hub is away", "no answer in time")
	rig.OK(t, syscall.Kill(hub.PID(), syscall.SIGCONT))
	b.await("main", "Audit log")

	b.Stop().OK()
	rig.Eventually(t, "the page to say that the console has stopped", func() bool { return b.count("#stopped:not([hidden])") == 1 })
	if b.count(`body[data-refresh="0"]`) != 1 {
		t.Error("the page goes on asking whoever has the port now")
	}
}

func TestAPasswordThatStoppedWorkingIsNotSentAgain(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	hub.AddUser("alice")
	laptop := programs.NewLaptop(t)
	c := startConsole(t, laptop.Command, "--admin-url", hub.AdminAddr, "--ca-fingerprint", hub.Pin(), "--user", "alice", "--password", programs.Password)
	cookie := send(t, "GET", c.url(0), "", func(*http.Request) {}).cookies[0]
	get := func() reply { return send(t, "GET", c.root, "", func(r *http.Request) { r.AddCookie(cookie) }) }
	if got := get(); got.status != ok || len(hub.Events("--action", "session.start")) != 1 {
		t.Fatalf("%d %s", got.status, got.body)
	}
	hub.Do("user", "passwd", "alice", "--new-password", "another long one").OK()
	for range 15 {
		if got := get(); got.status != http.StatusUnauthorized || !strings.Contains(got.body, "start it again") {
			t.Fatalf("%d %s", got.status, got.body)
		}
	}
	laptop.Do("login", hub.AdminAddr, "--ca-fingerprint", hub.Pin(), "--user", "alice", "--password", "another long one").OK()
}

func TestTheDemoOpensTheConsoleOnALivingFleet(t *testing.T) {
	t.Parallel()
	demo := programs.Command{Args: []string{filepath.Join(programs.Root(t), "test/demo-console.sh"), programs.Dir(t)}, Env: []string{"BROWSER=true"}}.Start(t)
	address := regexp.MustCompile(`http://\S+code=\S+\n`)
	rig.Eventually(t, "the demo's address", func() bool {
		if demo.Exited() {
			t.Fatalf("the demo ended:\n%s", demo.Log())
		}
		return address.MatchString(demo.Output())
	})
	b := tab{Browser: browser.Open(t, strings.TrimSpace(address.FindString(demo.Output())))}
	b.await("#live", "1 of 11 hosts needs attention", "1 revoked")
	b.want("#tile-connected", "10")
	b.Look("demo")
	b.click(ok, "nav a[href$=hosts]")
	b.Look("demo-hosts")
	demo.Stop()
}
