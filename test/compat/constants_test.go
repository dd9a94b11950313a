//go:build compat

package compat

import (
	"fmt"
	"go/ast"
	goconstant "go/constant"
	"go/token"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"

	"golang.org/x/tools/go/packages"
)

// constant is a string, and the name of its type if the module declares that.
type constant struct{ typeName, value string }

// usedConstants leaves out declarations and deprecated.go, since a code that is only declared is never sent.
func usedConstants(pkgs []*packages.Package, names namer) (used []constant) {
	for _, pkg := range pkgs {
		for _, file := range pkg.Syntax {
			if filepath.Base(pkg.Fset.File(file.Pos()).Name()) == "deprecated.go" {
				continue
			}
			ast.Inspect(file, func(node ast.Node) bool {
				if declaration, ok := node.(*ast.GenDecl); ok {
					return declaration.Tok != token.CONST
				}
				expr, _ := node.(ast.Expr)
				if found := pkg.TypesInfo.Types[expr]; found.Value != nil && found.Value.Kind() == goconstant.String {
					used = append(used, constant{names.name(typeName(types.Unalias(found.Type))), goconstant.StringVal(found.Value)})
				}
				return true
			})
		}
	}
	return used
}

var metricName = regexp.MustCompile(`^scout(_[a-z]+)+$`)

// lostConstants covers error codes, warning codes, audit actions, statuses and the like, which each
// have a string type of their own. Seen are values that today's build puts together as it runs.
func lostConstants(released, current source, seen []constant) (lost []string) {
	kept := slices.Concat(current.constants, seen)
	for _, c := range released.constants {
		switch {
		case isPublic(c.typeName) && c.value != "":
			if !slices.Contains(kept, constant{current.resolve(c.typeName), c.value}) {
				lost = append(lost, fmt.Sprintf("the %s %q is gone", plain(c.typeName), c.value))
			}
		case metricName.MatchString(c.value):
			if !slices.ContainsFunc(kept, func(other constant) bool { return other.value == c.value }) {
				lost = append(lost, fmt.Sprintf("the metric %s is gone", c.value))
			}
		}
	}
	slices.Sort(lost)
	return slices.Compact(lost)
}
