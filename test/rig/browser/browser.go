// Package browser drives Chromium, for the tests of the setup page and the console.
package browser

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"cyphers.example/scout/test/rig"
)

// Browser is a Chromium with one page open. The test fails if the page fetches
// anything from another origin, breaks its own content policy or throws.
type Browser struct {
	T *testing.T
	// Context is for chromedp's own functions.
	Context context.Context
}

// Open starts Chromium, and loads a URL.
func Open(t *testing.T, url string) Browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(rig.Must(exec.LookPath("chromium"))), chromedp.StartTimeout(rig.Timeout), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 10*rig.Timeout)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)

	origin := strings.Join(strings.SplitAfter(url, "/")[:3], "")
	var mu sync.Mutex
	var complaints []string
	ctx, cancel = chromedp.NewContext(ctx, chromedp.WithListener(func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch event := event.(type) {
		case *network.EventRequestWillBeSent:
			if !strings.HasPrefix(event.Request.URL, origin) && !strings.HasPrefix(event.Request.URL, "data:") {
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
	b := Browser{t, ctx}
	b.Do(chromedp.Navigate(url))
	return b
}

// Do runs the steps.
func (b Browser) Do(steps ...chromedp.Action[chromedp.Void]) {
	b.T.Helper()
	Run(b, chromedp.Steps(steps...))
}

// Run returns the value of an action.
func Run[T any](b Browser, action chromedp.Action[T]) T {
	b.T.Helper()
	value, err := chromedp.Run(b.Context, action)
	if err != nil {
		b.T.Fatal(err)
	}
	return value
}

// Submit waits for the page that the steps lead to, and checks its status.
func (b Browser) Submit(want int, steps ...chromedp.Action[chromedp.Void]) {
	b.T.Helper()
	reply, err := chromedp.RunResponse(b.Context, steps...)
	if err != nil {
		b.T.Fatal(err)
	}
	if int(reply.Status) != want {
		b.T.Fatalf("status %d, want %d:\n%s", reply.Status, want, b.Text("main"))
	}
}

// Text is what the first such element shows, and empty if there is none.
func (b Browser) Text(selector string) string {
	b.T.Helper()
	return Run(b, chromedp.Evaluate[string](fmt.Sprintf("document.querySelector(%q)?.innerText ?? ''", selector)))
}

// Untyped drops a key's character, as a browser does when the key has followed a link.
func Untyped(key *input.DispatchKeyEventParams) {
	if key.Type == kb.KeyChar {
		key.Type = kb.KeyUp
	}
}

// AwaitFocus waits until the element with the id has the focus.
func (b Browser) AwaitFocus(id string) {
	b.T.Helper()
	rig.Eventually(b.T, "the focus to be on "+id, func() bool { return Run(b, chromedp.Evaluate[string]("document.activeElement.id")) == id })
}

// Look checks that the page fits a phone's width and a desktop's. Under `go test -artifacts` it also saves
// screenshots of both, light and dark.
func (b Browser) Look(name string) {
	b.T.Helper()
	for _, width := range []int64{340, 1280} {
		b.Do(chromedp.EmulateViewport(width, 800))
		if over := Run(b, chromedp.Evaluate[int]("document.documentElement.scrollWidth - innerWidth")); over > 0 {
			b.T.Errorf("%s is %d pixels too wide for %d", name, over, width)
		}
		if flag.Lookup("test.artifacts").Value.String() != "true" {
			continue
		}
		for _, scheme := range []string{"dark", "light"} {
			b.Do(func(ctx context.Context, target *chromedp.Target) (chromedp.Void, error) {
				_, err := cdp.Call(ctx, target, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
					Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
				})
				return chromedp.Void{}, err
			})
			path := filepath.Join(b.T.ArtifactDir(), fmt.Sprintf("%s-%d-%s.png", name, width, scheme))
			rig.OK(b.T, os.WriteFile(path, Run(b, chromedp.FullScreenshot(100)), 0o644))
		}
	}
}
