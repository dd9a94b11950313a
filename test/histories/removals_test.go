package histories

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

var everyClause = flag.Bool("every-clause", false, "remove each clause of each rule too, at the cost of a build each")

// removal takes a rule out of the Hub's source.
type removal struct {
	name string
	// The pattern must match once among the folder's files, and is replaced by instead. It names
	// no file, receiver or parameter, so that it outlasts a renaming.
	folder, pattern, instead string
	// broken matches the promise that a history must then find broken.
	broken string
	// seed is one that finds it. Serials are random, so the seeds after it get their turn too.
	seed uint64
	// joins is set if only a history with a join can find it.
	joins bool
}

const (
	lineageFolder = "domain/lineage"

	stranded = `stranded: (not connected|does not rotate)`
)

// rules are the seven of docs/protocol.md, in its order.
var rules = []removal{
	{
		name: "every certificate is kept", folder: "adapters/sqlstore",
		pattern: `c\.state NOT (IN \('active', 'candidate'\)|BETWEEN 'active' AND 'candidate')`, instead: "c.state = 'revoked'",
		broken: `wrongly admitted #\d+: it was retired|the retired #\d+ turned up, and raised no flag`, seed: 2,
	},
	{
		name: "the first candidate used retires the rest", folder: lineageFolder,
		pattern: `\w+\.retire\(other, \w+\)`, instead: "",
		broken: `wrongly admitted #\d+: it was retired|is still connected`, seed: 2,
	},
	{
		name: "a generation is above its predecessor's", folder: lineageFolder,
		pattern: `\.Generation\(\)\+1`, instead: ".Generation()",
		broken: stranded, seed: 49,
	},
	{
		name: "a restored Hub adopts", folder: lineageFolder,
		pattern: `return \w+\.adopt\(.*\)`, instead: "return UnknownCertificate()",
		broken: stranded, seed: 17,
	},
	{
		name: "NATS applies the test of the enrollment port", folder: "app/fleet",
		pattern: `\.Scouts\.Admit\(.*\)`, instead: "$0; if fault.KindOf(err) == fault.Denied { err = nil }",
		broken: `wrongly admitted`, seed: 2,
	},
	{
		name: "a deleted certificate is not adopted", folder: lineageFolder,
		pattern: `\w+\.Agent\.Floor = \w+\.Generation\(\)\n\treturn true`, instead: "return true",
		broken: `wrongly admitted #\d+: it was retired|turned up, and raised no flag`, seed: 2,
	},
	{
		name: "an agent past the limit is slowed", folder: lineageFolder,
		pattern: `>= interval`, instead: ">= 0",
		broken: `rotated past the limit`, seed: 1,
	},
}

// clauses are other parts of those rules, which `make faults` removes. Histories too seldom need a
// recovery's generation to be above the agent's highest, so app/enrollment tests that.
var clauses = []removal{
	{
		name: "a re-enrollment token is of one serial", folder: lineageFolder,
		pattern: `("re-enrollment ") \+ \w+\.String\(\)`, instead: "$1",
		broken: `two certificates have one re-enrollment token`, seed: 1,
	},
	{
		name: "the secret is kept in the database", folder: "app/ca",
		pattern: `return (\w+)\.view\(\)\.Secret\b`, instead: `return []byte(fault.Usage.Errorf("%p", $1).Error())`,
		broken: stranded, seed: 12,
	},
	{
		name: "a repeated rotation gets the same answer", folder: lineageFolder,
		pattern: `(if _, fresh := .*); fresh != nil`, instead: "$1; false",
		broken: `a repeated request got another answer`, seed: 7,
	},
	{
		name: "a 17th candidate retires the oldest", folder: lineageFolder,
		pattern: `>= maxCandidates`, instead: "$0 && false",
		broken: `wrongly admitted #\d+: it was retired`, seed: 49,
	},
	{
		name: "a recovery's generation is at least the time", folder: lineageFolder,
		pattern: `pki\.Generation\(\w+\.UnixMilli\(\)\)`, instead: "0",
		broken: `wrongly admitted|` + stranded, seed: 56,
	},
	{
		name: "adoption needs the CA's signature", folder: lineageFolder,
		pattern: `pki\.CheckScout\((\w+), (\w+)\) == nil`, instead: "string($1.AuthorityKeyId) == string($2.SubjectKeyId)",
		broken: `it is forged`, seed: 21,
	},
	{
		name: "adoption needs an agent that is not revoked", folder: lineageFolder,
		pattern: `(?s)(\) adopt\(.*?)\w+\.checkNotRevoked\(\)`, instead: "${1}error(nil)",
		broken: `its agent was revoked or pruned`, seed: 63,
	},
	{
		name: "adoption needs a higher generation", folder: lineageFolder,
		pattern: `<= \w+\.Agent\.Floor`, instead: "$0 && false",
		broken: `a successor of it has been used|its agent was recovered since`, seed: 17,
	},
	{
		name: "adoption leaves one active certificate", folder: lineageFolder,
		pattern: `(?s)(\) adopt\(.*?)(\w+)\.makeCurrent\((\w+), \w+\)`, instead: "$1$2.Agent.Current = $3.Summary",
		broken: `wrongly admitted #\d+: it was retired|is still connected`, seed: 88,
	},
	{
		name: "adoption is audited", folder: lineageFolder,
		pattern: `.*\.Did\("agent\.adopt".*`, instead: "",
		broken: `is not audited`, seed: 12,
	},
	{
		name: "a revoked certificate is refused", folder: lineageFolder,
		pattern: `(?s)(\) Admit\(.*?)\w+\.State == Revoked`, instead: "${1}false",
		broken: `wrongly admitted #\d+: it was revoked`, seed: 9,
	},
	{
		name: "a database error is no verdict", folder: "app/records",
		pattern: `(?s)(func Decide\(.*?)return err`, instead: "${1}return lineage.UnknownCertificate()",
		broken: `a verdict without the database`, seed: 19,
	},
	{
		name: "the floor never passes the active generation", folder: lineageFolder,
		pattern: `\.Generation\(\) > active`, instead: "$0+1",
		broken: stranded, seed: 12,
	},
	{
		name: "a deleted certificate still shows a clone", folder: lineageFolder,
		pattern: `if \w+\.wasForgotten\(.*\)`, instead: "$0 && false",
		broken: `turned up, and raised no flag`, seed: 2,
	},
	{
		name: "a due certificate is not slowed", folder: lineageFolder,
		pattern: `\|\| \w+\.cannotWait\(.*\)`, instead: "",
		broken: `is due, and was slowed`, seed: 1,
	},
}

// joinClauses are parts of the rules for joins and for returns by chip.
var joinClauses = []removal{
	{
		name: "an OIDC token is for one key", folder: "app/enrollment", joins: true,
		pattern: `\w+\.CheckAudience\(.*\)`, instead: "func(error) error { return nil }($0)",
		broken: `a stranger joined`, seed: 21,
	},
	{
		name: "a second key waits until the agent is unseen", folder: lineageFolder, joins: true,
		pattern: `< \w+\.RejoinAfter`, instead: "$0 && false",
		broken: `a second key took over`, seed: 3,
	},
	{
		name: "a bar outlasts pruning", folder: "adapters/sqlstore", joins: true,
		pattern: `THEN '' ELSE instance END`, instead: "THEN '' ELSE '' END",
		broken: `a barred instance|the Hub has lost a bar`, seed: 4,
	},
	{
		name: "a pruned host joins again", folder: "app/agent", joins: true,
		pattern: `\.Join == "" \|\| lineage\.JoinedAs`, instead: `.Join != "" || lineage.JoinedAs`,
		broken: stranded, seed: 1,
	},
	{
		name: "approved values need the old key", folder: lineageFolder, joins: true,
		pattern: `\w+\.Reason == PCRsChanged && `, instead: "",
		broken: `came back unapproved`, seed: 4,
	},
	{
		name: "approved values need a signature under them", folder: "domain/attest", joins: true,
		pattern: `!signedBy\(\w+\.signer, `, instead: "false && $0",
		broken: `came back unapproved`, seed: 16,
	},
}

// seedsToTry is how many histories may pass before a removal counts as unnoticed.
const seedsToTry = 300

func TestTheHistoriesFailWithoutAnyOneOfTheHubsRules(t *testing.T) {
	for i, r := range slices.Concat(rules, clauses, joinClauses) {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			if *everyClause || i < len(rules) {
				r.mustBeNoticed(t, ".")
			} else {
				r.overlay(t) // fails if the source has moved on
			}
		})
	}
}

func TestTheWorkloadHistoriesFailWithoutAnyOneOfTheirRules(t *testing.T) {
	for _, r := range workloadClauses {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			if *everyClause {
				r.mustBeNoticed(t, "./workloads")
			} else {
				r.overlay(t) // fails if the source has moved on
			}
		})
	}
}

// overlay returns a file for `go test -overlay`.
func (r removal) overlay(t *testing.T) string {
	pattern, dir := regexp.MustCompile(r.pattern), t.TempDir()
	changed, overlay := filepath.Join(dir, "changed.go"), filepath.Join(dir, "overlay.json")
	var matched []string
	for _, path := range rig.Must(filepath.Glob(filepath.Join(programs.Root(t), r.folder, "*.go"))) {
		if strings.HasSuffix(path, "_test.go") || filepath.Base(path) == "deprecated.go" {
			continue
		}
		source := rig.Must(os.ReadFile(path))
		for range pattern.FindAll(source, -1) {
			matched = append(matched, path)
			rig.OK(t, os.WriteFile(changed, pattern.ReplaceAll(source, []byte(r.instead)), 0o600))
		}
	}
	if len(matched) != 1 {
		t.Fatalf("%s must match once in %s, and matches in %q; bring the removal in step with the source", r.pattern, r.folder, matched)
	}
	rig.OK(t, os.WriteFile(overlay, rig.Must(json.Marshal(map[string]map[string]string{"Replace": {matched[0]: changed}})), 0o600))
	return overlay
}

var brokenPromise = regexp.MustCompile(`--- FAIL: \S+/seed_(\d+) .*\n.*broken promise: (.*)`)

func (r removal) mustBeNoticed(t *testing.T, histories string) {
	test := "^TestRandomHistories"
	if r.joins {
		test = "^TestRandomJoins"
	}
	output, err := exec.CommandContext(t.Context(), "go", "test", "-overlay", r.overlay(t), "-race=false", "-vet=off", "-count=1", "-parallel=1",
		"-run", test, histories, "-from", fmt.Sprint(r.seed), "-seeds", fmt.Sprint(seedsToTry)).CombinedOutput()
	switch found := brokenPromise.FindStringSubmatch(string(output)); {
	case err == nil:
		t.Errorf("%d histories pass without it", seedsToTry)
	case found == nil || !regexp.MustCompile(r.broken).MatchString(found[2]):
		t.Errorf("want a broken promise that matches %q, got %v:\n%s", r.broken, err, output)
	default:
		t.Logf("seed %s: %s", found[1], found[2])
	}
}
