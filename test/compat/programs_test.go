//go:build compat

package compat

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

const password = "correct horse battery"

func (v version) newHub(t *testing.T, env ...string) *programs.Hub {
	hub := programs.NewHub(t)
	hub.Bin, hub.Env = v.bin, env
	return hub
}

func (v version) newScout(t *testing.T, env ...string) *programs.Scout {
	scout := programs.NewScout(t)
	scout.Bin, scout.Env = v.bin, env
	return scout
}

func (v version) run(t *testing.T, args ...string) programs.Result {
	t.Helper()
	return programs.Command{Args: args, Bin: v.bin}.Run(t)
}

// devices are a TPM and a PKCS#11 token.
type devices struct {
	chip  *swtpm.TPM
	token *softhsm.Token
}

// stores has the value of --key-store for each kind of store.
func (d devices) stores() map[string]string {
	return map[string]string{
		"file": "file", "tpm": string(d.chip.Store()), "tpm-sealed": string(d.chip.Store("mode=sealed", "pcrs=7")), "pkcs11": string(d.token.Store()),
	}
}

// connect runs an enrolled Scout, and returns its agent's id once both ends show the connection.
func connect(hub *programs.Hub, scout *programs.Scout, args ...string) string {
	id := scout.Run(args...).AwaitConnected(true).AgentID
	hub.AwaitConnected(id, true)
	return id
}

func command(hub *programs.Hub, id, name string) programs.Result {
	return hub.Do("agent", "command", id, name, "--timeout", rig.Timeout.String(), "--json").OK()
}

// rotates has the Hub command a rotation, and waits until the Scout answers under its new certificate.
func rotates(t *testing.T, hub *programs.Hub, scout *programs.Scout) {
	t.Helper()
	before := scout.Status()
	command(hub, before.AgentID, "rotate")
	after := scout.Status()
	if after.Serial == before.Serial || after.AgentID != before.AgentID || after.KeyStore != before.KeyStore {
		t.Fatalf("a rotation went from %+v to %+v", before, after)
	}
	rig.Eventually(t, "the Hub to show the new certificate", func() bool { return hub.Agent(after.AgentID).Serial == after.Serial })
	command(hub, after.AgentID, "ping")
}

// applyPolicy adds a rule for a segment to the default one.
func applyPolicy(t *testing.T, hub *programs.Hub, segment string) programs.Result {
	const rule = `{"resource": "spiffe://scout.internal/agent/%s*", "accept": ["spiffe://scout.internal/hub"], "revocation_check": %q}`
	rules := fmt.Sprintf(`{"rules": [`+rule+`,`+rule+`]}`, "", "required", segment+"/", "soft-fail")
	return hub.Do("policy", "apply", write(t, rules), "--json").OK()
}

// awaitPolicy waits until a Scout has the policy that `policy apply` published.
func awaitPolicy(t *testing.T, scout *programs.Scout, applied programs.Result) {
	t.Helper()
	version := programs.JSON[programs.Status](applied).PolicyVersion
	if version == 0 {
		t.Fatalf("no policy_version in %s", applied.Stdout)
	}
	rig.Eventually(t, "the policy to reach Scout", func() bool { return scout.Status().PolicyVersion >= version })
}

func backUp(t *testing.T, hub *programs.Hub) string {
	file := filepath.Join(t.TempDir(), "backup")
	hub.Do("backup", file).OK()
	return file
}

func write(t *testing.T, content string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "file")
	rig.OK(t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

func read(t *testing.T, file string) string {
	t.Helper()
	content, err := os.ReadFile(file)
	rig.OK(t, err)
	return string(content)
}

// scrape returns the metrics at an address, or nothing if it does not answer yet.
func scrape(addr string) string {
	response, err := (&http.Client{Timeout: rig.Timeout}).Get("http://" + addr + "/metrics")
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body) // a cut reply lacks what the caller looks for
	return string(body)
}

// wantKept fails unless the release has some items of a kind, and today's build has them all.
func wantKept(t *testing.T, kind string, released, current []string) {
	t.Helper()
	if len(released) == 0 {
		t.Errorf("found no %s in the release, so this check is broken", kind)
	}
	for _, item := range without(released, current) {
		t.Errorf("the %s is gone: %s", kind, item)
	}
}
