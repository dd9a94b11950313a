package firstboot

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/browser"
	"cyphers.example/scout/test/rig/programs"
)

// follow pastes the lines of the last page into a shell, and returns the host that they enroll.
func follow(b browser.Browser, hub *programs.Hub) *programs.Scout {
	t := b.T
	t.Helper()
	host, dir := programs.NewScout(t), t.TempDir()
	paste := func(line string) programs.Result {
		t.Helper()
		return programs.Command{Args: []string{"sh", "-c", line}, Env: []string{"SCOUT_DATA_DIR=" + host.Dir}, Dir: dir}.Run(t).OK()
	}
	hub.AwaitReady()
	token := programs.JSON[programs.Invitation](paste(b.Text("#token-create") + " --json")).Token
	paste(strings.Replace(b.Text("#enroll"), "TOKEN", token, 1))
	paste(b.Text("#backup"))
	hub.AwaitConnected(host.Run().Status().AgentID, true)

	if shown := (pins{b.Text("#ca-fingerprint"), b.Text("#policy-signer-fp")}); shown != pinsOf(hub) {
		t.Errorf("the page shows %v, and the Hub has %v", shown, pinsOf(hub))
	}
	return host
}

func TestAGeneratedCAEnrollsAHostByKeyboardAlone(t *testing.T) {
	t.Parallel()
	rig.Need(t, "chromium")
	hub := programs.NewHub(t)
	url := startSetup(t, hub)
	b := browser.Open(t, url)
	b.Look("form")

	b.AwaitFocus("hosts")
	b.Submit(http.StatusBadRequest, chromedp.KeyEvent("https://hub/x"+kb.Tab+`"><i>`+kb.Tab+kb.Tab+"@alice"+kb.Tab+password+kb.Tab+"other"+kb.Tab+"short"+kb.Enter))
	b.Look("errors")
	for _, id := range []string{"hosts", "trust_domain", "admin_name", "admin_password_again", "cluster_secret"} {
		if b.Text("#"+id+"[aria-invalid=true][aria-describedby~="+id+"-error] + #"+id+"-error") == "" {
			t.Errorf("%s has no error beside it", id)
		}
	}
	if kept := browser.Run(b, chromedp.Value("#trust_domain")); kept != `"><i>` {
		t.Errorf("what was typed came back as %q", kept)
	}
	if page := browser.Run(b, chromedp.OuterHTML("html")); strings.Contains(page, password) {
		t.Error("the password came back")
	}
	if ports := listening(hub.Process); ports != 1 {
		t.Errorf("%d ports listen before setup", ports)
	}

	// The summary has the focus, and its first link leads to the first bad field.
	b.AwaitFocus("problems")
	b.Do(chromedp.KeyEvent(kb.Tab+kb.Enter, browser.Untyped))
	b.AwaitFocus("hosts")
	b.Submit(http.StatusOK,
		chromedp.KeyEvent("a", chromedp.KeyModifiers(chromedp.ModifierCtrl)),
		chromedp.KeyEvent("127.0.0.1, hub.example.org"+kb.Tab+"fleet.example"+kb.Tab+kb.Tab+"alice"+kb.Tab+password+kb.Tab+password+kb.Enter))
	b.Look("generated")

	if id := follow(b, hub).Status().SPIFFEID; !strings.HasPrefix(id, "spiffe://fleet.example/") {
		t.Errorf("the host is %s", id)
	}
	asAlice(t, hub, b.Text("#ca-fingerprint"), "user", "list").OK()
	if err := os.Remove(b.Text("#root-key")); err != nil {
		t.Error(err)
	}
	if status, _ := send(submission(t, url, everything())); status != 0 || listening(hub.Process) != 4 {
		t.Errorf("after setup the page answers %d, and %d ports listen", status, listening(hub.Process))
	}
	if strings.Contains(hub.Log()+hub.Output(), password) {
		t.Error("the Hub printed the password")
	}
}

func TestAnUploadedCAEnrollsAHostOnceItsKeyMatches(t *testing.T) {
	t.Parallel()
	rig.Need(t, "chromium")
	hub, acme := programs.NewHub(t), newCompany(t)
	b := browser.Open(t, startSetup(t, hub))
	before := filesOf(t, hub)

	b.Submit(http.StatusBadRequest, chromedp.SendKeys("#hosts", "127.0.0.1"), chromedp.Click("#upload"), chromedp.Click("button[type=submit]"))
	b.Look("no-files")
	if b.Text("#ca_cert-error") == "" {
		t.Error("no certificate was chosen, and the page does not say so")
	}
	b.Submit(http.StatusBadRequest,
		chromedp.SetUploadFiles("#ca_cert", []string{acme.chainFile}), chromedp.SetUploadFiles("#ca_key", []string{newCompany(t).keyFile}),
		chromedp.Click("button[type=submit]"))
	b.Look("wrong-key")
	if b.Text("#ca_key-error") == "" || b.Text("#ca_cert-error") != "" {
		t.Errorf("the key is not blamed:\n%s", b.Text("main"))
	}
	if help := b.Text("#ca_cert-help"); !strings.Contains(help, "Acme <b>Fleet</b> CA") {
		t.Errorf("the certificate is not said to be kept: %s", help)
	}
	wantNoDeployment(t, hub, before)

	b.Submit(http.StatusOK, chromedp.SetUploadFiles("#ca_key", []string{acme.keyFile}), chromedp.Click("button[type=submit]"))
	follow(b, hub)
	if b.Text("#ca-fingerprint") != acme.pin || b.Text("#root-key") != "" || has(hub, "root.key") {
		t.Errorf("the uploaded CA is %s:\n%s", acme.pin, b.Text("main"))
	}
}

func wantNoDeployment(t *testing.T, hub *programs.Hub, filesBefore string) {
	t.Helper()
	hub.Do("fingerprint").Fails(fault.Usage, "scout-hub init")
	if after := filesOf(t, hub); after != filesBefore {
		t.Errorf("the files were\n%s\nand are\n%s", filesBefore, after)
	}
}
