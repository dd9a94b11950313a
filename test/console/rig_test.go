package console

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/browser"
	"cyphers.example/scout/test/rig/programs"
)

// markup would run, or break the page's content policy, if a page took it for anything but text.
const markup = `<img src=x onerror=alert(1)>"'</td><script>alert(2)</script>`

// running is a console's process.
type running struct {
	*programs.Process
	t *testing.T
	// root is the URL of its first page, without a code.
	root string
}

func startConsole(t *testing.T, command func(...string) programs.Command, args ...string) *running {
	t.Helper()
	c := &running{t: t, Process: command(append([]string{"console", "--json"}, args...)...).Start(t)}
	c.root, _, _ = strings.Cut(c.url(0), "?")
	return c
}

// url is the nth address that it prints.
func (c *running) url(n int) string {
	c.t.Helper()
	rig.Eventually(c.t, "the console's address", func() bool {
		if c.Exited() {
			c.t.Fatalf("the console ended:\n%s", c.Log())
		}
		return strings.Count(c.Output(), "\n") > n
	})
	var printed struct {
		URL string `json:"console_url"`
	}
	rig.OK(c.t, json.Unmarshal([]byte(strings.Split(c.Output(), "\n")[n]), &printed))
	return printed.URL
}

// tab is a browser that a console has let in.
type tab struct {
	browser.Browser
	*running
}

func (c *running) open() tab {
	rig.Need(c.t, "chromium")
	b := tab{browser.Open(c.t, c.url(0)), c}
	b.Do(chromedp.EmulateViewport(1280, 800))
	return b
}

// openAs logs a new user in on a laptop, and opens a console there.
func openAs(t *testing.T, hub *programs.Hub, name string, userFlags ...string) (tab, *programs.Laptop) {
	hub.AddUser(name, userFlags...)
	laptop := programs.NewLaptop(t).LogIn(hub, name)
	return startConsole(t, laptop.Command).open(), laptop
}

func (b tab) visit(status int, path string) {
	b.T.Helper()
	b.Submit(status, chromedp.Navigate(b.root+path))
}

// click follows a link or a button to a page. It is done in one step, since a live page may replace the element.
func (b tab) click(status int, selector string) {
	b.T.Helper()
	b.Submit(status, b.script(fmt.Sprintf("document.querySelector(%q).click()", selector)))
}

func (b tab) script(source string) chromedp.Action[chromedp.Void] {
	return func(ctx context.Context, target *chromedp.Target) (chromedp.Void, error) {
		_, err := chromedp.Evaluate[bool](source+"; true")(ctx, target)
		return chromedp.Void{}, err
	}
}

func (b tab) fill(name, value string) {
	b.T.Helper()
	b.Do(b.script(fmt.Sprintf("document.querySelector('[name=%s]').value = %s", name, rig.Must(json.Marshal(value)))))
}

func (b tab) count(selector string) int {
	b.T.Helper()
	return browser.Run(b.Browser, chromedp.Evaluate[int](fmt.Sprintf("document.querySelectorAll(%q).length", selector)))
}

func (b tab) shows(selector string, texts ...string) bool {
	shown := b.Text(selector)
	return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) })
}

// want also checks that no markup has become an element.
func (b tab) want(selector string, texts ...string) {
	b.T.Helper()
	if !b.shows(selector, texts...) || b.count("img, main script") > 0 {
		b.T.Fatalf("%s lacks one of %q, or markup got in:\n%s", selector, texts, b.Text("body"))
	}
}

// await waits for the page to change by itself.
func (b tab) await(selector string, texts ...string) {
	b.T.Helper()
	defer func() {
		if b.T.Failed() {
			b.T.Log(b.Text("body"))
		}
	}()
	rig.Eventually(b.T, fmt.Sprintf("%s to show %q", selector, texts), func() bool { return b.shows(selector, texts...) })
	b.want(selector)
}

// confirm presses the button of a confirmation, and waits until it is done.
func (b tab) confirm(texts ...string) {
	b.T.Helper()
	b.click(http.StatusOK, "#go")
	b.await("#live", append(texts, "Done.")...)
}
