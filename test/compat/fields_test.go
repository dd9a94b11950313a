//go:build compat

package compat

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/types"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
)

func TestNoJSONOrTOMLFieldIsGone(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		for _, lost := range lostFields(release.source(t), today(t).source(t)) {
			t.Error(lost)
		}
	})
}

// object is a struct as JSON or TOML shows it.
type object struct {
	format   string
	typeName string // empty for a local or anonymous struct
	position string
	fields   []string
}

func taggedStructs(pkgs []*packages.Package, names namer) (objects []object) {
	for _, pkg := range pkgs {
		declared := map[ast.Expr]string{}
		for _, file := range pkg.Syntax {
			for node := range ast.Preorder(file) {
				switch node := node.(type) {
				case *ast.TypeSpec:
					declared[node.Type] = names.name(pkg.TypesInfo.Defs[node.Name])
				case *ast.StructType:
					for _, format := range []string{"json", "toml"} {
						if fields, tagged := encodedFields(pkg.TypesInfo.TypeOf(node), format); tagged {
							objects = append(objects, object{format, declared[node], pkg.Fset.Position(node.Pos()).String(), fields})
						}
					}
				}
			}
		}
	}
	return objects
}

// encodedFields includes those of embedded structs. Tagged is false if no field has the format's tag.
func encodedFields(t types.Type, format string) (fields []string, tagged bool) {
	if pointer, ok := t.(*types.Pointer); ok {
		t = pointer.Elem()
	}
	structure, ok := t.Underlying().(*types.Struct)
	if !ok {
		return nil, false
	}
	for i := range structure.NumFields() {
		field := structure.Field(i)
		name, _, _ := strings.Cut(reflect.StructTag(structure.Tag(i)).Get(format), ",")
		switch {
		case field.Embedded() && name == "":
			inner, innerTagged := encodedFields(field.Type(), format)
			fields, tagged = append(fields, inner...), tagged || innerTagged
		case field.Exported() && name != "-":
			fields, tagged = append(fields, cmp.Or(name, field.Name())), tagged || name != ""
		}
	}
	return fields, tagged
}

// lostFields holds a public struct to the type of its name. Any other may have been renamed or
// moved, so it needs only some struct that has all its fields.
func lostFields(released, current source) (lost []string) {
	for _, old := range released.objects {
		if !old.isEncoded() {
			continue
		}
		missing := old.fields
		for _, candidate := range current.objects {
			if candidate.format != old.format || isPublic(old.typeName) && candidate.typeName != current.resolve(old.typeName) {
				continue
			}
			if lacks := without(old.fields, candidate.fields); len(lacks) < len(missing) || len(lacks) == len(missing) && candidate.typeName == old.typeName {
				missing = lacks
			}
		}
		if len(missing) > 0 {
			lost = append(lost, fmt.Sprintf("the %s fields %q of %s are gone", old.format, missing, plain(cmp.Or(old.typeName, old.position))))
		}
	}
	return lost
}

// isEncoded is false for a struct that only embeds one with tags, and adds fields that have none.
func (o object) isEncoded() bool { return !slices.ContainsFunc(o.fields, ast.IsExported) }

func without(all, others []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(item string) bool { return slices.Contains(others, item) })
}
