//go:build compat

package compat

import (
	"fmt"
	"go/types"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"cyphers.example/scout/test/rig"
)

// source is what a tree's code promises, outside test/.
type source struct {
	// api holds the declarations of all packages but the programs. See mergePackages.
	api *types.Package
	// constants are the constant strings that the code uses.
	constants []constant
	// objects are the structs that have json or toml tags.
	objects []object
}

var sources memo[source]

func (v version) source(t *testing.T) source {
	t.Helper()
	loaded, err := sources.get(v.src, func() (source, error) { return loadSource(v.src) })
	rig.OK(t, err)
	return loaded
}

func loadSource(dir string) (source, error) {
	listed, err := output(dir, "go", "list", "-buildvcs=false", "-f", "{{.Module.Path}} {{.ImportPath}}", "./...")
	if err != nil {
		return source{}, err
	}
	var paths []string
	for line := range strings.Lines(listed) {
		if module, path, _ := strings.Cut(strings.TrimSpace(line), " "); !strings.HasPrefix(path+"/", module+"/test/") {
			paths = append(paths, path)
		}
	}
	config := &packages.Config{Dir: dir, Mode: packages.LoadSyntax | packages.NeedModule, BuildFlags: []string{"-buildvcs=false"}}
	pkgs, err := packages.Load(config, paths...)
	if err != nil {
		return source{}, err
	}
	for _, pkg := range pkgs {
		if len(pkg.Errors) > 0 {
			return source{}, fmt.Errorf("%s does not compile: %v", pkg.PkgPath, pkg.Errors)
		}
	}
	names := namer{module: pkgs[0].Module.Path}
	s := source{constants: usedConstants(pkgs, names), objects: taggedStructs(pkgs, names)}
	s.api, err = mergePackages(pkgs, names) // last, since it rewrites the syntax
	return s, err
}

// namer gives each package-level name of a module one name that holds its package too.
type namer struct{ module string }

// publicMark starts the names that another module can import. Its capital makes them exported.
const publicMark = "Public:"

// name is empty for a local name, and for one of another module.
func (n namer) name(obj types.Object) string {
	if obj == nil || obj.Pkg() == nil || obj.Parent() != obj.Pkg().Scope() || obj.Name() == "init" || obj.Name() == "_" {
		return ""
	}
	dir, ours := strings.CutPrefix(obj.Pkg().Path(), n.module+"/")
	switch {
	case !ours:
		return ""
	case obj.Exported() && obj.Pkg().Name() != "main" && !slices.Contains(strings.Split(dir, "/"), "internal"):
		return publicMark + dir + "." + obj.Name()
	default:
		return dir + "." + obj.Name()
	}
}

func isPublic(name string) bool { return strings.HasPrefix(name, publicMark) }

func plain(text string) string { return strings.ReplaceAll(text, publicMark, "") }

// resolve follows a public type's name through an alias, to the name under which it is declared.
func (s source) resolve(name string) string {
	if obj := s.api.Scope().Lookup(name); obj != nil {
		if named, ok := types.Unalias(obj.Type()).(*types.Named); ok {
			return named.Obj().Name()
		}
	}
	return name
}
