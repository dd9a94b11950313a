package service

import (
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

const (
	monitoringPage = "docs/monitoring.md"
	rulesFile      = "cmd/scout-hub/packaging/alerts.yml"
)

// port is a program's --metrics-addr.
type port string

func (p port) flag() string { return "--metrics-addr=" + string(p) }

func (p port) get(path string) (status int, body string) {
	reply, err := http.Get("http://" + string(p) + path)
	if err != nil {
		return 0, ""
	}
	defer reply.Body.Close()
	content, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(content)
}

func (p port) await(t *testing.T, path string, status int, text string) (body string) {
	t.Helper()
	rig.Eventually(t, path+" to say "+text, func() bool {
		var got int
		got, body = p.get(path)
		return got == status && strings.Contains(body, text)
	})
	return body
}

// value is 0 for a series that is not there.
func (p port) value(series string) float64 {
	_, body := p.get("/metrics")
	_, rest, _ := strings.Cut(body, "\n"+series+" ")
	line, _, _ := strings.Cut(rest, "\n")
	value, _ := strconv.ParseFloat(line, 64)
	return value
}

func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestPromtoolAcceptsTheMetricsAndTheRulesAndTheManualNameRealOnes(t *testing.T) {
	t.Parallel()
	rig.Need(t, "promtool", "curl")
	ofHub, ofScout := port(rig.FreeAddr(t)), port(rig.FreeAddr(t))
	hub := programs.StartHub(t, ofHub.flag())
	hub.Do(strings.Fields("workload add shop --all-hosts --any-caller")...).OK()
	scout := hub.Enroll("--name", "web-01").Run(ofScout.flag())
	awaitHealth(t, scout)
	ofScout.await(t, "/metrics", 200, "\nscout_workload_expiry_timestamp_seconds ")
	page, shell := manual.Open(t, monitoringPage), manual.Shell{
		T: t, Env: []string{"SCOUT_DATA_DIR=" + scout.Dir, "SCOUT_HUB_DATA_DIR=" + hub.Dir},
		Replace: map[string]string{"AGENT": "web-01", "127.0.0.1:9464": string(ofScout)},
	}
	page.Run(shell)
	status := scout.Status()
	if end := ofScout.value("scout_certificate_expiry_timestamp_seconds"); int64(end) != status.NotAfter.Unix() {
		t.Errorf("the certificate ends at %s, and the metric says %.0f", status.NotAfter, end)
	}
	if end := ofHub.value("scout_hub_ca_expiry_timestamp_seconds"); int64(end) != certificateIn(read(scout.File("ca.crt"))).NotAfter.Unix() {
		t.Errorf("the CA does not end at %.0f", end)
	}
	ofHub.await(t, "/livez", 200, "ok")
	ofHub.await(t, "/readyz", 200, "ok")
	fromHub := ofHub.await(t, "/metrics", 200, "\nscout_hub_connected_scouts 1\n")
	wantAll(t, fromHub, "\nscout_hub_agents{status=\"active\"} 1\n", "\nscout_hub_enrollments_total 1\n")
	ofScout.await(t, "/metrics", 200, "\nscout_connected 1\n")

	hub.Stop().OK()
	fromScout := ofScout.await(t, "/metrics", 200, `scout_warning{code="not_connected"} 1`)
	ofScout.await(t, "/readyz", 200, "ok") // an outage of the Hub takes no host out of service

	for _, served := range []string{fromHub, fromScout} {
		programs.Command{Args: []string{"promtool", "check", "metrics"}, Stdin: served}.Run(t).OK()
		if strings.Contains(served, status.AgentID) || strings.Contains(served, "web-01") {
			t.Error("a metric names the agent")
		}
	}
	root := programs.Root(t)
	docs := read(filepath.Join(root, monitoringPage))
	for _, name := range matches(`\b(scout_\w+)`, read(filepath.Join(root, rulesFile))+docs) {
		if !strings.Contains(fromHub+fromScout, "# TYPE "+name+" ") {
			t.Errorf("neither program serves %s", name)
		}
	}
	for _, name := range matches(`# TYPE (scout_\w+)`, fromHub+fromScout) {
		if !strings.Contains(docs, "`"+name+"`") {
			t.Errorf("%s lacks %s", monitoringPage, name)
		}
	}
}

func TestEveryAlertIsValidFiresInItsTestAndIsInTheManual(t *testing.T) {
	t.Parallel()
	root := programs.Root(t)
	rules, docs := filepath.Join(root, rulesFile), read(filepath.Join(root, monitoringPage))
	run(t, "promtool", "check", "rules", "--lint-fatal", rules).OK()
	run(t, "promtool", "test", "rules", "testdata/alerts_test.yml").OK()
	config := strings.ReplaceAll(block(t, monitoringPage, "yaml"), "/usr/share/scout-hub/alerts.yml", rules)
	run(t, "promtool", "check", "config", write(t.TempDir()+"/prometheus.yml", config)).OK()

	fired := matches(`alertname: (\w+)\n.*\n +exp_alerts:\n +- `, read("testdata/alerts_test.yml"))
	if alerts := matches(`alert: (\w+)`, read(rules)); len(alerts) == 0 || strings.Join(alerts, " ") != strings.Join(fired, " ") {
		t.Errorf("the alerts are %s, and those that fire %s", alerts, fired)
	}
	for _, alert := range fired {
		wantAll(t, docs, "`"+alert+"`")
	}

	var source string
	for _, file := range slices.Concat(rig.Must(filepath.Glob(root+"/app/*/*.go")), rig.Must(filepath.Glob(root+"/app/*/*/*.go")), []string{root + "/domain/message/fleet.go"}) {
		if !strings.HasSuffix(file, "_test.go") {
			source += read(file)
		}
	}
	for code := range strings.SplitSeq(strings.Join(matches(`code=~"(.*?)"`, read(rules)), "|"), "|") {
		if !strings.Contains(source, `"`+code+`"`) {
			t.Errorf("a rule names the warning %q, which nothing raises", code)
		}
	}
	for _, code := range matches(`(?:WarningCode = |\bwarn\()"(\w+)"`, source) {
		if !strings.Contains(docs, "`"+code+"`") {
			t.Errorf("%s lacks the warning %s", monitoringPage, code)
		}
	}
}

func TestRealFaultsMoveTheMetricsThatTheAlertsWatch(t *testing.T) {
	t.Parallel()
	hub, token, metrics := programs.NewHub(t), softhsm.New(t), port(rig.FreeAddr(t))
	hub.Env = []string{token.Env()}
	hub.Init("--ca-key-store", string(token.Store())).Serve(metrics.flag(), "--heartbeat-interval", "1s")
	watched := []string{"scout_hub_agents_clone_suspected", "scout_hub_agents_silent", "scout_hub_agents_overdue", "scout_hub_signing_failures_total", `scout_hub_warning{code="key_failing"}`}
	metrics.await(t, "/metrics", 200, "scout_hub_agents_silent")
	for _, series := range watched {
		if metrics.value(series) != 0 {
			t.Errorf("%s is up on a new Hub", series)
		}
	}

	original, clone := hub.Enroll(), programs.NewScout(t)
	run(t, "cp", "-a", original.Dir, clone.Dir).OK()
	original.Run()
	clone.Run()
	hub.Do("settings", "set", "cert_lifetime=10s").OK()
	hub.Enroll() // and never runs
	token.Remove()
	if programs.NewScout(t).Enroll(hub.Invite()).Exit == 0 {
		t.Fatal("the Hub signed without its token")
	}
	for _, series := range watched {
		rig.Eventually(t, series+" to rise", func() bool { return metrics.value(series) > 0 })
	}
	metrics.await(t, "/readyz", 503, "key is unavailable")
	token.Return()
	metrics.await(t, "/readyz", 200, "ok")
}

func TestScoutIsReadyOnlyWhileItsIdentityWorks(t *testing.T) {
	t.Parallel()
	hub, chip, probes := programs.StartHub(t), swtpm.StartBlank(t), port(rig.FreeAddr(t))
	flags := append(hub.Invite().Flags(), probes.flag(), "--key-store", string(chip.Store()))
	hub.Stop().OK()
	scout := programs.NewScout(t).Run(flags...)
	probes.await(t, "/livez", 200, "ok")
	probes.await(t, "/readyz", 503, "not_enrolled")
	hub.Serve()
	probes.await(t, "/readyz", 200, "ok")

	awaitHealth(t, scout)
	scout.Stop().OK()
	chip.Stop()
	scout.Run(flags...)
	probes.await(t, "/readyz", 503, "key_store_failed")
	probes.await(t, "/livez", 200, "ok")
	chip.Restart()
	probes.await(t, "/readyz", 200, "ok")
}

func TestAMetricsPortThatIsTakenDoesNotStopAScout(t *testing.T) {
	t.Parallel()
	probes := port(rig.FreeAddr(t))
	squatter := rig.Must(net.Listen("tcp", string(probes)))
	scout := programs.StartHub(t).Enroll().Run(probes.flag())
	awaitHealth(t, scout)
	rig.Eventually(t, "a warning", func() bool { return strings.Contains(scout.Log(), "metrics are not served") })
	rig.Check(squatter.Close())
	probes.await(t, "/readyz", 200, "ok")
}
