package console

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/browser"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swarm"
	"cyphers.example/scout/test/rig/swtpm"
)

const ok = http.StatusOK

// fleet is a Hub whose hosts and pages grow from step to step.
type fleet struct {
	*programs.Hub
	t     *testing.T
	maker *swtpm.Maker
	// web runs, and was enrolled through the console. odd names itself with markup, and is off.
	web, odd string
}

func TestEachPageDoesItsJob(t *testing.T) {
	t.Parallel()
	f := &fleet{t: t, maker: swtpm.NewMaker(t)}
	f.Hub = programs.StartHub(t, "--tpm-roots", f.maker.RootsFile, "--heartbeat-interval", "1s")
	admin, _ := openAs(t, f.Hub, "alice", "--role", "admin")
	for _, step := range []func(tab){f.empty, f.addHosts, f.host, f.overview, f.workloads, f.hosts, f.requests, f.keys, f.audit, f.others} {
		step(admin)
	}
}

func (f *fleet) empty(b tab) {
	for path, next := range map[string]string{
		"": "Add your first host", "hosts": "Add your first host", "add": "Make a token", "workloads": "scout-hub workload add",
		"requests": "No host is waiting", "keys": "scout-hub workload add", "audit?action=agent.enroll": "Show all events",
	} {
		b.visit(ok, path)
		b.want("main", next)
		b.Look("empty-" + strings.Split(path, "?")[0])
	}
	b.visit(http.StatusNotFound, "hosts/nobody")
	b.visit(http.StatusNotFound, "nothing")
}

func (f *fleet) addHosts(b tab) {
	b.visit(ok, "add")
	b.fill("segment", "web")
	b.fill("uses", "2")
	b.fill("labels", "role")
	b.click(http.StatusBadRequest, "#create")
	b.want("#problem", `"role" is not a label`)
	b.Look("add-error")

	// A second click, and a reload, make no second token.
	b.fill("labels", " role = shop \n\nnote="+markup+"\n")
	b.Submit(ok, b.script(`{ const form = document.querySelector("main form");
		fetch(form.action, {method: "POST", body: new URLSearchParams([...new FormData(form)].map(([name, value]) => [name, value.replaceAll("\n", "\r\n")]))}); form.requestSubmit() }`))
	b.Submit(ok, chromedp.Reload())
	if made := f.Events("--action", "token.create"); len(made) != 1 || made[0].Actor != "alice" {
		f.t.Fatalf("tokens made: %+v", made)
	}
	b.want("main", "segment web", "label role=shop", markup, "0 of 2 hosts arrived", "Copy")

	scout := programs.NewScout(f.t)
	programs.Command{Args: []string{"sh", "-c", b.Text(".line pre") + " --name web-01 --data-dir " + scout.Dir}}.Run(f.t).OK()
	f.web = scout.Run().AwaitConnected(true).AgentID
	b.await("#live", "1 of 2 hosts arrived", "web-01", "Connected")
	b.Look("arrivals")
	report := scout.Command("report", "disk")
	report.Stdin = fmt.Sprintf(`{"free": 12, "mounts": ["/", %q]}`, markup)
	report.Run(f.t).OK()
	f.odd = f.Enroll("--name", markup, "--segment", "web", "--label", "site="+markup, "--location", markup).Status().AgentID

	b.visit(ok, "add")
	b.want("#tokens", "1 of 2", "alice", markup)
	b.Look("add")
	b.click(ok, "#tokens .danger")
	b.confirm("Revoked")
	b.click(ok, "#back")
	b.want("#tokens", "There are none")
}

func (f *fleet) host(b tab) {
	f.Do("workload", "add", "shop", "--segment", "web", "--unix-user", "shop", "--dns", "shop.example.org").OK()
	b.visit(ok, "hosts/"+f.odd)
	b.want("h1", markup)
	b.want("#facts", "site="+markup+" reported", "web reported")
	b.Look("host-markup")
	b.click(ok, "#recover")
	b.want("main", markup, f.odd, "becomes this host")
	b.confirm("--replace")
	b.Look("recovered")

	b.visit(ok, "hosts/"+f.web)
	b.want("#facts", "web-01 reported", "web assigned", "role=shop assigned")
	b.want("#certificates", f.Agent(f.web).Serial, "active")
	b.want("#workloads", "spiffe://scout.internal/workload/shop", "shop.example.org")
	b.want("#reports", "disk", `"free": 12`, "<script>alert(2)</script>")
	b.want("#history", "agent.enroll")
	b.Look("host")
	b.click(ok, "#doctor")
	b.await("#live", "Done.", "No check failed", "NATS")
	b.Look("doctor")
}

func (f *fleet) overview(b tab) {
	b.visit(ok, "")
	b.await("#tile-silent", "1")
	b.want("#verdict", "of 2 hosts need")
	b.want("#tile-connected", "1")
	b.want("#shares", "file")
	b.want("#few", markup)
	b.want("#hubs", "built-in login")
	b.Look("overview")
	b.click(ok, "#tile-silent")
	b.want("#range", "1 host")
	b.want("tbody", markup, "Offline", "silent")
	b.visit(ok, "")
	b.Submit(ok, b.script(`document.querySelector(".chart a").dispatchEvent(new MouseEvent("click"))`))
	b.want("tbody", "web-01")
}

func (f *fleet) workloads(b tab) {
	b.visit(ok, "workloads")
	b.want("#rules", "shop", "segment web", "user shop")
	b.Look("workloads")
	b.click(ok, "#rules a")
	b.want("#holders", "1 host has", "web-01")
	b.want("#near", markup, "only reported", "scout-hub agent set "+f.odd)
	b.Look("workload")
}

func (f *fleet) hosts(b tab) {
	many := swarm.New(f.t, f.Invite("--uses", "55", "--segment", "batch", "--label", "site=north")).Add(55)
	defer many.Stop()
	b.visit(ok, "hosts")
	b.want("#range", "1–50 of 57 hosts")
	b.Look("hosts")
	b.click(ok, "#next")
	b.want("#range", "51–57 of 57")
	b.want("tbody", "web-01")
	b.click(ok, "#previous")
	b.want("#range", "1–50 of 57")
	b.visit(http.StatusBadRequest, "hosts?expiring=soon")
	b.want("#problem", "soon")
	b.visit(ok, "hosts?q=nothing")
	b.want("main", "No host matches")

	// By keyboard alone: search, select all, and go on to Revoke.
	b.Do(chromedp.KeyEvent("/", browser.Untyped))
	b.AwaitFocus("search")
	b.Submit(ok, chromedp.KeyEvent("HOST-5"+kb.Enter))
	b.want("#range", "6 hosts")
	if b.count("#selection button:disabled") != 3 {
		f.t.Error("with nothing selected, a button can be pressed")
	}
	b.Do(chromedp.Focus("#all"), chromedp.KeyEvent(" "))
	b.want("#selected", "6 selected")
	b.Look("selected")
	b.click(ok, "[value=label]")
	b.click(http.StatusBadRequest, "#go")
	b.want("#problem", "No label is given")
	b.fill("labels", "wave=1")
	b.fill("unlabel", "site")
	b.Look("label")
	b.confirm("host-54 Labels changed")

	before := f.Agents("--label", "wave=1")
	for _, do := range []string{"rotate", "revoke"} {
		b.visit(ok, "hosts?label=wave%3D1&q=host-54")
		b.Do(b.script(`document.querySelector("[name=agent]").click()`))
		b.click(ok, "[value="+do+"]")
		b.want("#targets", "host-54")
		if b.Look(do); do == "revoke" {
			b.fill("reason", markup)
		}
		if len(f.Agents("--status", "revoked")) > 0 {
			f.t.Fatal("a host was revoked before the question was answered")
		}
		b.confirm("host-54")
		b.Submit(ok, chromedp.Reload())
	}
	b.Look("done")
	revoked := f.Agents("--status", "revoked")
	if len(before) != 6 || len(revoked) != 1 || revoked[0].Name != "host-54" || len(f.Events("--agent", revoked[0].ID, "--action", "agent.rotate")) != 1 {
		f.t.Fatalf("labelled %+v, and revoked %+v", before, revoked)
	}
	b.click(ok, "#results a")
	b.want("main", "Revoked", "revoked with all its certificates: "+markup)
	b.Look("host-revoked")
}

func (f *fleet) requests(b tab) {
	var scouts []*programs.Scout
	for _, name := range []string{"node-01", "node-02"} {
		scout, chip := programs.NewScout(f.t), f.maker.Start()
		scout.Enroll(f.Invite("--require-tpm", "--name", name), "--key-store", string(chip.Store("pcrs=7"))).OK()
		chip.ExtendPCR(7) // as new firmware does
		scouts = append(scouts, scout.Run("--recover-by-chip"))
	}
	b.visit(ok, "requests")
	b.await(".group", "2 hosts with the same PCR values", "node-01", "node-02", "PCR 7")
	b.Look("requests")
	b.click(ok, ".group tbody .button")
	b.want("#targets", "node-0", "New key")
	b.confirm("Approved")
	b.click(ok, "#back")
	b.click(ok, ".group .primary")
	b.fill("for", "2h")
	b.Look("approve")
	b.confirm("Approved for 2h")
	b.click(ok, "#back")
	b.want("#approvals", "alice")
	for _, scout := range scouts {
		scout.Stop().OK() // it asks again at its start
		scout.Run("--recover-by-chip").AwaitConnected(true)
	}
	b.await("#live", "No host is waiting")
	b.click(ok, "#approvals .button")
	b.confirm("No longer approved")
}

func (f *fleet) keys(b tab) {
	f.Do("ca", "prepare", "--root-key", filepath.Join(f.Dir, "root.key")).OK()
	b.visit(ok, "keys")
	b.want("#purpose-0", f.Pin(), "current", "prepared", "file", "in no backup")
	b.want("#purpose-0 .next", "scout-hub backup")
	b.want("#purpose-2", "current")
	f.Do("backup", filepath.Join(f.t.TempDir(), "backup")).OK()
	f.Do("ca", "switch").OK()
	b.visit(ok, "keys")
	b.want("#purpose-0 .next", "Hosts have moved to it", "of 58")
	b.Look("keys")
}

func (f *fleet) audit(b tab) {
	b.visit(ok, "audit")
	b.want("tbody", "ca.switch")
	b.Look("audit")
	b.click(ok, "#older")
	if b.shows("tbody", "ca.switch") || b.count("tbody tr") == 0 {
		f.t.Error("the older page is the same, or empty")
	}
	b.visit(ok, "audit")
	b.fill("action", "agent.revoke")
	b.click(ok, "#apply")
	b.click(ok, "#follow")
	b.want("tbody", "alice", markup)
	f.Do("agent", "revoke", "host-3", "--reason", "seen live").OK()
	b.await("tbody", "host-3 revoked with all its certificates: seen live")
	if rows := b.count("tbody tr"); rows != 2 {
		f.t.Errorf("%d events are shown", rows)
	}
	b.visit(http.StatusBadRequest, "audit?agent=nobody")
	b.want("#problem", "nobody")
}

// others are a viewer and a limited enroller, with a host that is stranded and one that waits.
func (f *fleet) others(tab) {
	f.Do("ca", "retire", "--force").OK()
	f.Invite()
	waiting, chip := programs.NewScout(f.t), f.maker.Start()
	waiting.Enroll(f.Invite("--require-tpm", "--name", "node-03"), "--key-store", string(chip.Store("pcrs=7"))).OK()
	chip.ExtendPCR(7)
	waiting.Run("--recover-by-chip")

	b, _ := openAs(f.t, f.Hub, "vic")
	for _, page := range [][2]string{
		{"", "need attention"}, {"hosts", "Stranded"}, {"hosts/" + f.odd, "its CA was retired"}, {"add", "Only an admin or an enroller"},
		{"workloads", "shop"}, {"workloads/shop", "web-01"}, {"requests", "node-03"}, {"keys", "retired"}, {"audit", "ca.retire"},
	} {
		b.visit(ok, page[0])
		if b.await("main", page[1]); b.count(`form[method=post], form[action$=confirm] button, a[href*=confirm], [type=checkbox]`) > 0 {
			f.t.Errorf("a viewer is offered something on /%s", page[0])
		}
	}
	b.visit(ok, "hosts/"+f.odd)
	b.Look("host-stranded")
	b.visit(ok, "")
	b.Look("overview-bad")
	b.visit(http.StatusForbidden, "confirm?do=revoke&agent="+f.web)
	for _, form := range []string{`"confirm", {method: "POST", body: new URLSearchParams("do=revoke&agent=` + f.web + `")}`, `"add", {method: "POST", body: new URLSearchParams("uses=1")}`} {
		b.Do(b.script(`window.refused = 0; fetch(` + form + `).then(reply => refused = reply.status)`))
		rig.Eventually(f.t, "a refusal", func() bool { return browser.Run(b.Browser, chromedp.Evaluate[int]("refused")) >= 400 })
	}
	if slices.ContainsFunc(f.Events("--actor", "vic"), func(e audit.Event) bool { return e.Action != "session.start" && e.Action != "request.refuse" }) {
		f.t.Errorf("the viewer did %+v", f.Events("--actor", "vic"))
	}

	b, _ = openAs(f.t, f.Hub, "ci", "--role", "enroller", "--segment", "web")
	if b.want("main", "stay within: segment web", "There are none"); b.count("header nav a") != 1 {
		f.t.Errorf("an enroller has the pages %s", b.Text("header nav"))
	}
	b.fill("segment", "db")
	b.click(http.StatusBadRequest, "#create")
	b.want("#problem", `the segment "db"`)
	b.fill("segment", "web")
	b.click(ok, "#create")
	b.want("main", "scout enroll", "0 of 1 host arrived")
	b.visit(http.StatusForbidden, "hosts")
}
