package histories

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig/programs"
)

var everyClause = flag.Bool("every-clause", false, "remove each clause of each rule too, at the cost of a build each")

// removal takes something out of the Hub's source.
type removal struct {
	name string
	// file holds text once, which becomes instead.
	file, text, instead string
	// broken matches the promise that a history must then find broken.
	broken string
	// seed is one that finds it. Serials are random, so the seeds after it get their turn too.
	seed uint64
}

const (
	admitFile = "domain/lineage/admit.go"
	issueFile = "domain/lineage/issue.go"

	stranded = `stranded: (not connected|does not rotate)`
)

// rules are the five of docs/protocol.md, in its order.
var rules = []removal{
	{
		name: "every certificate is kept", file: "adapters/sqlstore/families.go",
		text: "AND c.state NOT BETWEEN 'active' AND 'candidate'`", instead: "AND c.state = 'revoked'`",
		broken: `wrongly admitted #\d+: it was retired|the retired #\d+ turned up, and raised no flag`, seed: 2,
	},
	{
		name: "the first candidate used retires the rest", file: admitFile,
		text: "f.retire(other, now)", instead: "",
		broken: `wrongly admitted #\d+: it was retired|is still connected`, seed: 2,
	},
	{
		name: "a generation is above its predecessor's", file: issueFile,
		text: "active.Generation()+1", instead: "active.Generation()",
		broken: stranded, seed: 49,
	},
	{
		name: "a restored Hub adopts", file: admitFile,
		text: "return f.adopt(shown, now)", instead: "return UnknownCertificate()",
		broken: stranded, seed: 17,
	},
	{
		name: "NATS applies the test of the enrollment port", file: "app/fleet/admit.go",
		text:    "agent, err := s.Scouts.Admit(ctx, enrollment.Peer{Addr: arrival.From, Certificate: cert})",
		instead: "agent, err := s.Scouts.Admit(ctx, enrollment.Peer{Addr: arrival.From, Certificate: cert}); if fault.KindOf(err) == fault.Denied { err = nil }",
		broken:  `wrongly admitted`, seed: 2,
	},
}

// clauses are other parts of those rules. Histories too seldom need a recovery's generation to be above
// the agent's highest, so app/enrollment tests that.
var clauses = []removal{
	{
		name: "a re-enrollment token is of one serial", file: "domain/lineage/token.go",
		text: ` + serial.String()`, instead: "",
		broken: `two certificates have one re-enrollment token`, seed: 1,
	},
	{
		name: "the secret is kept in the database", file: "app/ca/source.go",
		text: "return s.view().Secret", instead: `return []byte(fault.Usage.Errorf("%p", s).Error())`,
		broken: stranded, seed: 12,
	},
	{
		name: "a repeated rotation gets the same answer", file: issueFile,
		text: "if _, fresh := f.answered(app, now); fresh != nil {", instead: "if _, fresh := f.answered(app, now); false {",
		broken: `a repeated request got another answer`, seed: 7,
	},
	{
		name: "a 17th candidate retires the oldest", file: issueFile,
		text: "f.retire(candidates[0], now)", instead: "",
		broken: `wrongly admitted #\d+: it was retired`, seed: 49,
	},
	{
		name: "a recovery's generation is at least the time", file: issueFile,
		text: "max(f.Agent.Highest+1, pki.Generation(now.UnixMilli()))", instead: "f.Agent.Highest + 1",
		broken: `wrongly admitted|` + stranded, seed: 56,
	},
	{
		name: "adoption needs the CA's signature", file: admitFile,
		text: "return pki.CheckScout(cert, ca) == nil", instead: "return bytes.Equal(cert.AuthorityKeyId, ca.SubjectKeyId)",
		broken: `it is forged`, seed: 21,
	},
	{
		name: "adoption needs an agent in good standing", file: admitFile,
		text:    "if err := f.checkNotBarred(); err != nil {\n\t\treturn err\n\t}\n\tif adopted",
		instead: "if adopted",
		broken:  `its agent was revoked or pruned`, seed: 63,
	},
	{
		name: "adoption needs a higher generation", file: admitFile,
		text: "adopted.Generation() <= f.Agent.Floor", instead: "false",
		broken: `a successor of it has been used|its agent was recovered since`, seed: 14,
	},
	{
		name: "adoption leaves one active certificate", file: admitFile,
		text: "f.makeCurrent(active, now)", instead: "f.Agent.Current = active.Summary",
		broken: `wrongly admitted #\d+: it was retired|is still connected`, seed: 88,
	},
	{
		name: "adoption is audited", file: admitFile,
		text: `f.note(shown.From.Did("agent.adopt", now, "adopted the certificate %s", adopted))`, instead: "",
		broken: `is not audited`, seed: 12,
	},
	{
		name: "a revoked certificate is refused", file: admitFile,
		text: "case known.State == Revoked:", instead: "case false:",
		broken: `wrongly admitted #\d+: it was revoked`, seed: 9,
	},
	{
		name: "a database error is no verdict", file: "app/records/records.go",
		text: "record, err := store.Family(ctx, id, presented)\n\tif err != nil {\n\t\treturn err", instead: "record, err := store.Family(ctx, id, presented)\n\tif err != nil {\n\t\treturn lineage.UnknownCertificate()",
		broken: `a verdict without the database`, seed: 19,
	},
}

// seedsToTry is how many histories may pass before a removal counts as unnoticed.
const seedsToTry = 300

func TestTheHistoriesFailWithoutAnyOneOfTheHubsRules(t *testing.T) {
	for _, rule := range rules {
		t.Run(rule.name, func(t *testing.T) { rule.mustBeNoticed(t, rule.overlay(t)) })
	}
	for _, clause := range clauses {
		t.Run(clause.name, func(t *testing.T) {
			// Even unbuilt, a clause must still be found in the source.
			if overlay := clause.overlay(t); *everyClause {
				clause.mustBeNoticed(t, overlay)
			}
		})
	}
}

// overlay returns a file for `go test -overlay`.
func (r removal) overlay(t *testing.T) string {
	original, dir := filepath.Join(programs.Root(t), r.file), t.TempDir()
	source, err := os.ReadFile(original)
	if err != nil {
		t.Fatal(err)
	}
	if found := strings.Count(string(source), r.text); found != 1 {
		t.Fatalf("%s has this %d times, not once; bring the removal in step with the source:\n%s", r.file, found, r.text)
	}
	changed, overlay := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json")
	listing, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	if err != nil {
		t.Fatal(err)
	}
	for path, content := range map[string][]byte{changed: []byte(strings.Replace(string(source), r.text, r.instead, 1)), overlay: listing} {
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return overlay
}

var brokenPromise = regexp.MustCompile(`--- FAIL: \S+/seed_(\d+) .*\n.*broken promise: (.*)`)

func (r removal) mustBeNoticed(t *testing.T, overlay string) {
	output, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", overlay, "-race=false", "-vet=off", "-count=1", "-parallel=1",
		"-run", "^TestRandomHistories", ".", "-from", fmt.Sprint(r.seed), "-seeds", fmt.Sprint(seedsToTry)).CombinedOutput()
	switch found := brokenPromise.FindStringSubmatch(string(output)); {
	case err == nil:
		t.Errorf("%d histories pass without it", seedsToTry)
	case found == nil || !regexp.MustCompile(r.broken).MatchString(found[2]):
		t.Errorf("want a broken promise that matches %q, got %v:\n%s", r.broken, err, output)
	default:
		t.Logf("seed %s: %s", found[1], found[2])
	}
}
