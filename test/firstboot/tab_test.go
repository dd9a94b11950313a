package firstboot

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/browser"
	"cyphers.example/scout/test/rig/programs"
)

// tab is a browser with the one address that it may load. Each case serves its own page there.
type tab struct {
	browser.Browser
	addr string
}

func openTab(t *testing.T) tab {
	rig.Need(t, "chromium")
	addr := rig.FreeAddr(t)
	defer serveAt(addr, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))()
	return tab{browser.Open(t, "http://"+addr+"/"), addr}
}

func serveAt(addr string, handler http.Handler) (stop func()) {
	listener, server := rig.Must(net.Listen("tcp", addr)), &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	return func() { _ = server.Close() }
}

// in returns the tab for a subtest.
func (b tab) in(t *testing.T) tab {
	b.T = t
	return b
}

// start starts `serve --setup`, opens its page and returns the URL.
func (b tab) start(hub *programs.Hub, args ...string) string {
	b.T.Helper()
	url := printedURL(b.T, hub.Start(append([]string{"--setup", "--setup-addr", b.addr}, args...)...))
	b.Do(chromedp.Navigate(url))
	return url
}

// fill replaces the values of fields. A file field's value is a path, and choosing one selects the upload.
func (b tab) fill(form fields) {
	b.T.Helper()
	for id, value := range form {
		if strings.HasPrefix(id, "ca_") {
			b.run(`document.getElementById("upload").click()`)
			b.Do(chromedp.SetUploadFiles("#"+id, []string{value}))
		} else {
			b.run(fmt.Sprintf("document.getElementById(%q).value = %q", id, value))
		}
	}
}

func (b tab) run(script string) {
	b.T.Helper()
	browser.Run(b.Browser, chromedp.Evaluate[bool](script+"; true"))
}

// send fills in fields, leaves the others as they are, and submits.
func (b tab) send(want int, form fields) {
	b.T.Helper()
	b.fill(form)
	b.Submit(want, chromedp.Click(".submit button:first-child"))
}

// move runs a script that loads another page, and waits for that page, which may be the browser's own error page.
func (b tab) move(script string) {
	b.T.Helper()
	b.run("window.left = true; " + script)
	b.await("!window.left")
}

// await waits until a page has loaded in which the expression is true.
func (b tab) await(expression string) {
	b.T.Helper()
	rig.Eventually(b.T, expression, func() bool {
		// An error means that the page is being replaced.
		met, err := chromedp.Run(b.Context, chromedp.Evaluate[bool]("document.readyState == 'complete' && "+expression))
		return err == nil && met
	})
}

func (b tab) wantText(selector string, texts ...string) {
	b.T.Helper()
	shown := b.Text(selector)
	for _, text := range texts {
		if !strings.Contains(shown, text) {
			b.T.Errorf("%s does not say %q:\n%s", selector, text, shown)
		}
	}
}

// wantErrors checks that just these fields have an error, that each says its text, and that none names a flag.
func (b tab) wantErrors(want fields) {
	b.T.Helper()
	shown := browser.Run(b.Browser, chromedp.Evaluate[fields](
		`Object.fromEntries([...document.querySelectorAll("input[aria-invalid=true]")].map(i => [i.id, i.parentNode.querySelector("[id$=-error]").innerText]))`))
	for id, text := range want {
		if !strings.Contains(shown[id], text) || strings.Contains(shown[id], " --") {
			b.T.Errorf("beside %s, want %q and no flag, and got %q", id, text, shown[id])
		}
	}
	if len(shown) != len(want) {
		b.T.Errorf("the errors are %q, want %q", shown, want)
	}
}

func (b tab) wantNoneOf(secrets ...string) {
	b.T.Helper()
	page := browser.Run(b.Browser, chromedp.Evaluate[string]("document.documentElement.outerHTML"))
	for _, secret := range secrets {
		if strings.Contains(page, secret) {
			b.T.Errorf("%q came back to the browser", secret)
		}
	}
}

// wantResult checks for the result of this Hub's setup, with no alert.
func (b tab) wantResult(hub *programs.Hub) {
	b.T.Helper()
	if b.Text("#ca-fingerprint") != pinsOf(hub).CA || b.Text(".alert") != "" {
		b.T.Fatalf("this is not the result:\n%s", b.Text("body"))
	}
}

// logIn checks that the result's login line has the URL, and runs it.
func (b tab) logIn(url string) {
	b.T.Helper()
	args, found := strings.CutPrefix(b.Text("#login"), "scout-hub login ")
	if !found || !strings.HasPrefix(args, url+" ") {
		b.T.Fatalf("the line is %q, want one for %s", b.Text("#login"), url)
	}
	programs.Command{Args: []string{"sh", "-c", "scout-hub login " + args + " && scout-hub user list"}, Env: append(programs.NewLaptop(b.T).Env, "SCOUT_HUB_PASSWORD="+password)}.Run(b.T).OK()
}
