// Package deps holds the layers apart: it tests who imports whom, and what scout links.
package deps

import (
	"encoding/json"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "cyphers.example/scout/"

// What each layer may import of this module. Adapters have a rule of their own on top.
var layers = map[string][]string{
	"domain":   {"domain"},
	"ports":    {"domain"},
	"app":      {"domain", "ports", "app"},
	"adapters": {"domain", "ports", "app", "adapters/internal"},
	"cmd":      {"domain", "ports", "app", "adapters", "cmd"},
	"test":     {"domain", "ports", "app", "adapters", "cmd", "test"},
}

var (
	toolsOnly    = []string{"testing", "github.com/zmap", "github.com/chromedp", "github.com/cpuguy83", "pgregory.net/rapid", "google.golang.org/grpc"}
	hubLibraries = []string{"github.com/nats-io/nats-server", "modernc.org/sqlite", "github.com/jackc", "github.com/pires/go-proxyproto", "github.com/coreos/go-oidc", "filippo.io/age", module + "adapters/oidc"}
	// Drivers of outside things, which only an adapter or a program touches.
	drivers = append([]string{"database/sql", "net/http", "os/exec", "github.com/nats-io", "github.com/prometheus", "github.com/spf13"}, hubLibraries...)
	machine = []string{"os", "syscall", "golang.org/x/sys"}
)

func under(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
}

// mayImport takes paths in this module without its prefix.
func mayImport(from, to string) bool {
	parts := strings.Split(from, "/")
	layer := parts[0]
	inside, ours := strings.CutPrefix(to, module)
	switch {
	case ours:
		return under(inside, layers[layer]...) || layer == "adapters" && under(inside, "adapters/"+parts[1])
	case layer == "domain":
		return !under(to, drivers...) && !under(to, machine...)
	case layer == "ports", layer == "app":
		return !under(to, drivers...)
	}
	return true
}

// scoutMayLink allows app/gate, which is no use case: it bounds the requests on Scout's metrics port.
func scoutMayLink(path string) bool {
	return !under(path, hubLibraries...) && (!under(path, module+"app") || under(path, module+"app/agent", module+"app/gate"))
}

type goPackage struct {
	ImportPath    string
	Imports, Deps []string
}

// packages lists the module's own code. Tests are left out: they may import anything.
func packages(t *testing.T) (all []goPackage) {
	t.Helper()
	// Looking at the files here makes `go test` forget a cached pass when they change.
	for layer := range layers {
		_ = fs.WalkDir(os.DirFS("../.."), layer, func(string, fs.DirEntry, error) error { return nil })
	}
	list := exec.Command("go", "list", "-json=ImportPath,Imports,Deps", module+"...")
	list.Stderr = t.Output()
	out, err := list.Output()
	if err != nil {
		t.Fatal(err)
	}
	for decoder := json.NewDecoder(strings.NewReader(string(out))); decoder.More(); {
		var p goPackage
		if err := decoder.Decode(&p); err != nil {
			t.Fatal(err)
		}
		p.ImportPath = strings.TrimPrefix(p.ImportPath, module)
		all = append(all, p)
	}
	if len(all) == 0 {
		t.Fatal("go list found no packages")
	}
	return all
}

func TestImportsPointInward(t *testing.T) {
	for _, p := range packages(t) {
		if layer, _, _ := strings.Cut(p.ImportPath, "/"); layers[layer] == nil {
			t.Errorf("%s belongs to no layer", p.ImportPath)
		}
		for _, imported := range p.Imports {
			if !mayImport(p.ImportPath, imported) {
				t.Errorf("%s must not import %s", p.ImportPath, imported)
			}
		}
	}
}

func TestProgramsLinkOnlyWhatTheyUse(t *testing.T) {
	for _, p := range packages(t) {
		for _, linked := range p.Deps {
			if under(p.ImportPath, "cmd") && under(linked, toolsOnly...) {
				t.Errorf("%s links %s, which is for tests and tools", p.ImportPath, linked)
			}
			if under(p.ImportPath, "cmd/scout", "cmd/internal") && !scoutMayLink(linked) {
				t.Errorf("%s links %s, which is the Hub's", p.ImportPath, linked)
			}
		}
	}
}

func TestTheRulesRefuseWhatTheyShould(t *testing.T) {
	for _, wrong := range [][2]string{
		{"domain/pki", module + "ports"},
		{"domain/pki", "os"},
		{"ports", module + "app/agent"},
		{"app/agent", module + "adapters/statedir"},
		{"app/fleet", "github.com/prometheus/client_golang/prometheus"},
		{"adapters/nats/client", module + "adapters/enrollapi/wire"},
		{"adapters/internal/dial", module + "adapters/nats/wire"},
		{"cmd/scout", module + "test/rig"},
	} {
		if mayImport(wrong[0], wrong[1]) {
			t.Errorf("%s is allowed to import %s", wrong[0], wrong[1])
		}
	}
	for _, wrong := range []string{module + "app/ca", module + "app/agentless", "modernc.org/sqlite", "github.com/nats-io/nats-server/v2/server", "filippo.io/age/armor"} {
		if scoutMayLink(wrong) {
			t.Errorf("scout is allowed to link %s", wrong)
		}
	}
}
