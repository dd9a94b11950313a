//go:build compat

package compat

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"cyphers.example/scout/test/rig"
)

// A small module as it was released. A single quote stands for a backquote.
var releasedModule = map[string]string{
	"token/token.go": `package token
type Code string
const Spent Code = "spent"
type Binding struct{ Segment string 'json:"segment"' }
type Grant struct {
	Binding
	ID string 'json:"id"'
}
func (Grant) Check() Code { return Spent }`,
	"app/app.go": `package app
import "m/token"
type Store interface{ Get() token.Grant }
type Invitation struct{ token.Grant }
type Queue struct{ Size int }
func NewQueue() *Queue { return nil }
type record struct{ Name string 'json:"name"'; Age int 'json:"age"' }
type user struct{ Role string 'toml:"role"' }
func warn() (token.Code, string) { return "stale", "scout_agents_total" }`,
	"internal/x/x.go": "package x\nfunc Helper() {}",
	"test/rig/rig.go": "package rig\nfunc Start() {}",
}

// The same module, after renames and moves that break no caller.
var reshapedModule = map[string]string{
	"token/token.go": `package token
type ErrorCode string
const Spent ErrorCode = "spent"
type Binding struct{ Segment string 'json:"segment"' }
type Record struct {
	Binding
	ID string 'json:"id"'
	Uses int 'json:"uses"'
}
func (Record) Check() ErrorCode { return Spent }`,
	"token/deprecated.go": "package token\ntype Grant = Record\ntype Code = ErrorCode",
	"app/app.go":          "package app\nimport \"m/token\"\ntype Store interface{ Get() token.Record }\ntype Grant = token.Record\ntype Invitation struct{ Grant }",
	"app/deprecated.go":   "package app\nimport \"m/queue\"\ntype Queue = queue.Queue\nfunc NewQueue() *Queue { return nil }",
	"queue/queue.go": `package queue
import "m/token"
type Queue struct{ Size int }
type entry struct{ Name string 'json:"name"'; Age int 'json:"age"' }
type login struct{ Role string 'toml:"role"' }
func warning() (token.ErrorCode, string) { return "stale", "scout_agents_total" }`,
}

func loadModule(t *testing.T, files map[string]string) source {
	t.Helper()
	tree := fstest.MapFS{"go.mod": {Data: []byte("module m\ngo 1.26\n")}}
	for name, content := range files {
		tree[name] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(content, "'", "`"))}
	}
	dir := t.TempDir()
	rig.OK(t, os.CopyFS(dir, tree))
	loaded, err := loadSource(dir)
	rig.OK(t, err)
	return loaded
}

func TestTheSourceChecksFindEachKindOfBreakAndNoRename(t *testing.T) {
	t.Parallel()
	released := loadModule(t, releasedModule)
	breaks := func(current source) []string {
		return slices.Concat(apiBreaks(released, current), lostConstants(released, current, nil), lostFields(released, current))
	}
	if found := breaks(loadModule(t, reshapedModule)); len(found) > 0 {
		t.Fatalf("renames and moves count as breaks: %q", found)
	}
	for name, c := range map[string]struct{ file, from, to, want string }{
		"a lost alias":               {"token/deprecated.go", "type Grant = Record", "", "token.Grant: removed"},
		"an embedded field's name":   {"app/app.go", "struct{ Grant }", "struct{ token.Record }", "app.Invitation.token.Grant: removed"},
		"a changed signature":        {"app/deprecated.go", "NewQueue()", "NewQueue(int)", "app.NewQueue: changed"},
		"a field of a moved type":    {"queue/queue.go", "Size int", "Length int", "Size: removed"},
		"a method of a renamed type": {"token/token.go", "Check()", "Verify()", "Check: removed"},
		"a larger interface":         {"app/app.go", "Get()", "Put(); Get()", "Put: added"},
		"a constant's value":         {"token/token.go", `"spent"`, `"used"`, "token.Spent: value changed"},
		"a code that is never sent":  {"token/token.go", "return Spent", `return ""`, `token.Code "spent" is gone`},
		"a code with no constant":    {"queue/queue.go", `"stale"`, `"old"`, `token.Code "stale" is gone`},
		"a metric":                   {"queue/queue.go", "scout_agents_total", "scout_agents", "metric scout_agents_total is gone"},
		"a public JSON field":        {"token/token.go", `json:"id"`, `json:"token_id"`, `["id"] of token.Grant`},
		"a private JSON field":       {"queue/queue.go", `json:"age"`, `json:"-"`, `["age"] of app.record`},
		"a TOML field":               {"queue/queue.go", `toml:"role"`, `toml:"kind"`, `["role"] of app.user`},
	} {
		t.Run(name, func(t *testing.T) {
			files := maps.Clone(reshapedModule)
			files[c.file] = strings.Replace(files[c.file], c.from, c.to, 1)
			if found := strings.Join(breaks(loadModule(t, files)), "\n"); !strings.Contains(found, c.want) {
				t.Errorf("want %s among:\n%s", c.want, found)
			}
		})
	}
}
