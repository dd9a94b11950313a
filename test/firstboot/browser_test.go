package firstboot

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"cyphers.example/scout/test/rig"
)

// browser is a Chromium with the setup page open. The test fails if the page fetches
// anything, breaks its own content policy or throws.
type browser struct {
	t   *testing.T
	ctx context.Context
}

func openPage(t *testing.T, url string) browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(rig.Must(exec.LookPath("chromium"))), chromedp.StartTimeout(rig.Timeout), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 3*rig.Timeout)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)

	var mu sync.Mutex
	var complaints []string
	ctx, cancel = chromedp.NewContext(ctx, chromedp.WithListener(func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch event := event.(type) {
		case *network.EventRequestWillBeSent:
			if event.Request.URL != url && !strings.HasPrefix(event.Request.URL, "data:") {
				complaints = append(complaints, "fetched "+event.Request.URL)
			}
		case *log.EventEntryAdded:
			if event.Entry.Source == "security" {
				complaints = append(complaints, event.Entry.Text)
			}
		case *runtime.EventExceptionThrown:
			complaints = append(complaints, event.ExceptionDetails.Text)
		}
	}))
	t.Cleanup(func() {
		cancel()
		mu.Lock()
		defer mu.Unlock()
		if len(complaints) > 0 {
			t.Errorf("the page misbehaved: %q", complaints)
		}
	})
	b := browser{t, ctx}
	b.do(chromedp.Navigate(url))
	return b
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	run(b, chromedp.Steps(steps...))
}

func run[T any](b browser, action chromedp.Action[T]) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, action)
	if err != nil {
		b.t.Fatal(err)
	}
	return value
}

// submit waits for the page that the steps lead to, and checks its status.
func (b browser) submit(want int, steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	reply, err := chromedp.RunResponse(b.ctx, steps...)
	if err != nil {
		b.t.Fatal(err)
	}
	if int(reply.Status) != want {
		b.t.Fatalf("status %d, want %d:\n%s", reply.Status, want, b.text("main"))
	}
}

// text is what the first such element shows, and empty if there is none.
func (b browser) text(selector string) string {
	b.t.Helper()
	return run(b, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q)?.innerText ?? ''", selector)))
}

// untyped drops a key's character, as a browser does when the key has followed a link.
func untyped(key *input.DispatchKeyEventParams) {
	if key.Type == kb.KeyChar {
		key.Type = kb.KeyUp
	}
}

func (b browser) awaitFocus(id string) {
	b.t.Helper()
	rig.Eventually(b.t, "the focus to be on "+id, func() bool { return run(b, chromedp.Evaluate[string]("document.activeElement.id")) == id })
}

// look saves screenshots at a phone's width and a desktop's, and checks that the page fits both.
func (b browser) look(name string) {
	b.t.Helper()
	for _, width := range []int64{340, 1100} {
		b.do(chromedp.EmulateViewport(width, 800))
		if over := run(b, chromedp.Evaluate[int]("document.documentElement.scrollWidth - innerWidth")); over > 0 {
			b.t.Errorf("%s is %d pixels too wide for %d", name, over, width)
		}
		path := filepath.Join(b.t.ArtifactDir(), fmt.Sprintf("%s-%d.png", name, width))
		if err := os.WriteFile(path, run(b, chromedp.FullScreenshot(100)), 0o644); err != nil {
			b.t.Fatal(err)
		}
	}
}
