//go:build compat

package compat

import (
	"bytes"
	"encoding/json"
	"go/ast"
	goimporter "go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
)

// compiled is a package, or its variant with tests, as `go list` describes it.
type compiled struct {
	ImportPath, Dir, Export string
	GoFiles                 []string
	ImportMap               map[string]string
}

// Staticcheck finds such uses too, but not those within a package and its tests.
func TestNothingUsesADeprecatedName(t *testing.T) {
	for _, use := range deprecatedUses(t, "../..", "cyphers.example/scout/") {
		t.Error(use)
	}
}

func TestADeprecatedNameIsAllowedOnlyInItsOwnTwoFiles(t *testing.T) {
	dir := t.TempDir()
	for name, source := range map[string]string{
		"go.mod":               "module sample",
		"a/deprecated.go":      "package a; type Old = T; func (T) Was() Old { return T{} }",
		"a/deprecated_test.go": "package a; var _ Old",
		"a/a.go":               "package a; type T struct{}; var _ Old",
		"a/a_test.go":          `package a_test; import "sample/a"; var _ = a.T{}.Was()`,
		"b/b.go":               "package b; type Old int; var _ Old",
		"b/deprecated_test.go": `package b; import "sample/a"; var _ a.Old`,
	} {
		rig.OK(t, os.MkdirAll(filepath.Join(dir, filepath.Dir(name)), 0o700))
		rig.OK(t, os.WriteFile(filepath.Join(dir, name), []byte(source), 0o600))
	}
	want := []string{"a/a.go:1:35 uses Old", "a/a_test.go:1:50 uses Was", "b/deprecated_test.go:1:39 uses Old"}
	if got := deprecatedUses(t, dir, "sample/"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// deprecatedUses lists the uses of what any deprecated.go declares, but for those in that file and its test.
func deprecatedUses(t *testing.T, root, module string) (uses []string) {
	root = rig.Must(filepath.Abs(root))
	all, fset := compile(t, root), token.NewFileSet()
	for path, p := range all {
		if !strings.HasPrefix(path, module) || strings.HasSuffix(path, ".test") {
			continue
		}
		for name, object := range p.uses(t, fset, all) {
			used, declared := fset.Position(name.Pos()), fset.Position(object.Pos()).Filename
			if filepath.Base(declared) != "deprecated.go" || !strings.HasPrefix(object.Pkg().Path(), module) {
				continue
			}
			if used.Filename != declared && used.Filename != strings.TrimSuffix(declared, ".go")+"_test.go" {
				uses = append(uses, strings.TrimPrefix(used.String(), root+"/")+" uses "+name.Name)
			}
		}
	}
	slices.Sort(uses)
	return slices.Compact(uses)
}

// compile returns a module's packages, their tests and all that they import, by import path.
func compile(t *testing.T, root string) map[string]compiled {
	list := exec.Command("go", "list", "-tags=man,compat", "-test", "-deps", "-export", "-json=ImportPath,Dir,Export,GoFiles,ImportMap", "./...")
	list.Dir, list.Stderr = root, t.Output()
	out, err := list.Output()
	rig.OK(t, err)
	all := map[string]compiled{}
	for decoder := json.NewDecoder(bytes.NewReader(out)); decoder.More(); {
		var p compiled
		rig.OK(t, decoder.Decode(&p))
		all[p.ImportPath] = p
	}
	return all
}

// uses maps each identifier in the package to what it names.
func (p compiled) uses(t *testing.T, fset *token.FileSet, all map[string]compiled) map[*ast.Ident]types.Object {
	var files []*ast.File
	for _, name := range p.GoFiles {
		files = append(files, rig.Must(parser.ParseFile(fset, filepath.Join(p.Dir, name), nil, parser.SkipObjectResolution)))
	}
	config := types.Config{Importer: goimporter.ForCompiler(fset, "gc", func(path string) (io.ReadCloser, error) {
		if variant, ok := p.ImportMap[path]; ok {
			path = variant
		}
		return os.Open(all[path].Export)
	})}
	info := &types.Info{Uses: map[*ast.Ident]types.Object{}}
	path, _, _ := strings.Cut(p.ImportPath, " ")
	_, err := config.Check(path, fset, files, info)
	rig.OK(t, err)
	return info.Uses
}
