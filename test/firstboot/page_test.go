package firstboot

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/browser"
	"cyphers.example/scout/test/rig/programs"
)

// The cases share one Chromium, which takes longer to start than most of them take to run.
func TestTheSetupPage(t *testing.T) {
	t.Parallel()
	shared := openTab(t)
	for _, c := range []struct {
		name string
		run  func(*testing.T, tab)
	}{
		{"a generated CA enrolls a host by keyboard alone", aGeneratedCAEnrollsAHostByKeyboardAlone},
		{"an uploaded CA enrolls a host once its key matches", anUploadedCAEnrollsAHostOnceItsKeyMatches},
		{"a form that is sent twice shows the result", aFormThatIsSentTwiceShowsTheResult},
		{"the port closes after the result's time", thePortClosesAfterTheResultsTime},
		{"every taken port is refused", everyTakenPortIsRefused},
		{"a Hub that does not start says so", aHubThatDoesNotStartSaysSo},
		{"all errors come at once and nothing is dropped", allErrorsComeAtOnceAndNothingIsDropped},
		{"what is kept can be cleared", whatIsKeptCanBeCleared},
		{"each bad value has its error beside it", eachBadValueHasItsErrorBesideIt},
		{"the advice for a file leads to success", theAdviceForAFileLeadsToSuccess},
		{"the result warns of a short or rootless chain", theResultWarnsOfAShortOrRootlessChain},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(t, shared.in(t)) })
	}
}

// follow pastes the lines of the last page into a shell, and returns the host that they enroll.
func follow(b tab, hub *programs.Hub) *programs.Scout {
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
	if printed := programs.JSON[pins](paste(b.Text("#fingerprint") + " --json")); printed != pinsOf(hub) {
		t.Errorf("the page's command prints %v", printed)
	}
	hub.AwaitConnected(host.Run().Status().AgentID, true)

	if shown := (pins{b.Text("#ca-fingerprint"), b.Text("#policy-signer-fp")}); shown != pinsOf(hub) {
		t.Errorf("the page shows %v, and the Hub has %v", shown, pinsOf(hub))
	}
	return host
}

func aGeneratedCAEnrollsAHostByKeyboardAlone(t *testing.T, b tab) {
	hub := programs.NewHub(t)
	b.start(hub)
	b.Look("form")

	b.AwaitFocus("hosts")
	b.Submit(http.StatusBadRequest, chromedp.KeyEvent("https://hub/x"+kb.Tab+`"><i>`+kb.Tab+kb.Tab+"@alice"+kb.Tab+password+kb.Tab+"other"+kb.Tab+"short"+kb.Enter))
	b.Look("errors")
	for _, id := range []string{"hosts", "trust_domain", "admin_name", "admin_password_again", "cluster_secret"} {
		if b.Text("#"+id+"[aria-invalid=true][aria-describedby~="+id+"-error] ~ #"+id+"-error") == "" {
			t.Errorf("%s has no error beside it", id)
		}
	}
	if kept := browser.Run(b.Browser, chromedp.Value("#trust_domain")); kept != `"><i>` {
		t.Errorf("what was typed came back as %q", kept)
	}
	b.wantNoneOf(password)
	if ports := listening(hub.Process); ports != 1 {
		t.Errorf("%d ports listen before setup", ports)
	}

	// The summary has the focus, and its first link leads to the first bad field.
	b.AwaitFocus("problems")
	b.Do(chromedp.KeyEvent(kb.Tab+kb.Enter, browser.Untyped))
	b.AwaitFocus("hosts")
	b.Submit(http.StatusOK,
		chromedp.KeyEvent("a", chromedp.KeyModifiers(chromedp.ModifierCtrl)),
		chromedp.KeyEvent("127.0.0.1, hub.example.org"+kb.Tab+"fleet.example"+kb.Tab+kb.Tab+"alice"),
		// The password is kept. Each kept value has a checkbox after it, and the last of them drops the cluster secret.
		chromedp.KeyEvent(kb.Tab+kb.Tab+kb.Tab+password+kb.Tab+kb.Tab+" "+kb.Tab+kb.Enter))
	b.Look("generated")

	if id := follow(b, hub).Status().SPIFFEID; !strings.HasPrefix(id, "spiffe://fleet.example/") {
		t.Errorf("the host is %s", id)
	}
	b.wantText("#summary", "127.0.0.1, hub.example.org", "fleet.example", "generated", "alice", "None given")
	b.wantText("#login-help", "ssh -L", "--admin-addr")
	b.logIn("https://" + hub.AdminAddr)
	if b.Text("#warnings") != "" || has(hub, "cluster.secret") {
		t.Errorf("there is a warning, or the secret that was dropped:\n%s", b.Text("main"))
	}
	if err := os.Remove(b.Text("#root-key")); err != nil {
		t.Error(err)
	}

	// The Hub serves by now. The steps back lead to where the form with errors was, and then the blank form.
	for _, move := range []string{"location.reload()", "history.back()", "history.go(-2)"} {
		b.move(move)
		b.wantResult(hub)
	}
	if hub.Stop().OK(); strings.Contains(hub.Log(), "cut off") {
		t.Error("the page held up the Hub's end")
	}
	if strings.Contains(hub.Log()+hub.Output(), password) {
		t.Error("the Hub printed the password")
	}
}

func anUploadedCAEnrollsAHostOnceItsKeyMatches(t *testing.T, b tab) {
	hub, acme := programs.NewHub(t), newCompany(t)
	b.start(hub)
	before := filesOf(t, hub)

	b.Submit(http.StatusBadRequest, chromedp.SendKeys("#hosts", "127.0.0.1"), chromedp.Click("#upload"), chromedp.Click("button[type=submit]"))
	b.Look("no-files")
	if b.Text("#ca_cert-error") == "" {
		t.Error("no certificate was chosen, and the page does not say so")
	}
	b.send(http.StatusBadRequest, fields{"ca_cert": acme.chainFile})
	b.wantErrors(fields{"ca_key": "private key is missing"})
	b.send(http.StatusBadRequest, fields{"ca_key": newCompany(t).keyFile})
	b.Look("wrong-key")
	if b.Text("#ca_key-error") == "" || b.Text("#ca_cert-error") != "" {
		t.Errorf("the key is not blamed:\n%s", b.Text("main"))
	}
	if help := b.Text("#ca_cert-kept"); !strings.Contains(help, "Acme <b>Fleet</b> CA") {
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
