//go:build compat

package compat

import (
	"fmt"
	"go/ast"
	"go/types"
	"path"
	"regexp"
	"slices"
	"testing"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/ast/astutil"
	"golang.org/x/tools/go/packages"
)

func TestTheGoAPIHasNoBreak(t *testing.T) {
	eachRelease(t, func(t *testing.T, release version) {
		for _, change := range apiBreaks(release.source(t), today(t).source(t)) {
			t.Error(change)
		}
	})
}

func apiBreaks(released, current source) (breaks []string) {
	for _, change := range apidiff.Changes(released.api, current.api).Changes {
		if !change.Compatible && !current.stillEmbeds(change.Message) {
			breaks = append(breaks, plain(change.Message))
		}
	}
	return breaks
}

var removedEmbedding = regexp.MustCompile(`^(` + publicMark + `\S+)\.(` + publicMark + `\S+): removed$`)

// stillEmbeds reports whether a change is only an effect of merging: the merged name of an embedded
// field has its type's package in it, and the field's real name does not.
func (s source) stillEmbeds(change string) bool {
	match := removedEmbedding.FindStringSubmatch(change)
	if match == nil {
		return false
	}
	scope := s.api.Scope()
	outer, inner := scope.Lookup(match[1]), scope.Lookup(match[2])
	if outer == nil || inner == nil {
		return false
	}
	structure, ok := outer.Type().Underlying().(*types.Struct)
	return ok && slices.ContainsFunc(slices.Collect(structure.Fields()), func(field *types.Var) bool {
		return field.Embedded() && path.Ext(field.Name()) == path.Ext(inner.Name()) && types.Identical(field.Type(), inner.Type())
	})
}

// mergePackages type-checks a module's declarations as one package. apidiff follows an alias only
// within a package, so it would otherwise report every use of a type that was renamed or moved.
func mergePackages(pkgs []*packages.Package, names namer) (*types.Package, error) {
	var files []*ast.File
	imports := importer{}
	for _, pkg := range pkgs {
		if pkg.Name == "main" {
			continue
		}
		for _, imported := range pkg.Types.Imports() {
			imports[imported.Path()] = imported
		}
		for _, file := range pkg.Syntax {
			qualify(file, pkg.TypesInfo, names)
			file.Name.Name = "merged"
			files = append(files, file)
		}
	}
	config := types.Config{Importer: imports, IgnoreFuncBodies: true}
	return config.Check(names.module, pkgs[0].Fset, files, nil)
}

// qualify gives the module's package-level names in a file their merged form.
func qualify(file *ast.File, info *types.Info, names namer) {
	astutil.Apply(file, func(c *astutil.Cursor) bool {
		id, _ := c.Node().(*ast.Ident)
		if selector, ok := c.Node().(*ast.SelectorExpr); ok && info.Selections[selector] == nil {
			id = selector.Sel // a name in another package
		}
		obj := info.ObjectOf(id)
		if field, ok := obj.(*types.Var); ok && field.Embedded() {
			obj = typeName(field.Type()) // an embedded field has its type's name
		}
		name := names.name(obj)
		if name != "" {
			c.Replace(&ast.Ident{NamePos: id.Pos(), Name: name})
		}
		return name == ""
	}, nil)
}

func typeName(t types.Type) types.Object {
	switch t := t.(type) {
	case *types.Pointer:
		return typeName(t.Elem())
	case interface{ Obj() *types.TypeName }:
		return t.Obj()
	}
	return nil
}

type importer map[string]*types.Package

func (i importer) Import(name string) (*types.Package, error) {
	if pkg := i[name]; pkg != nil {
		return pkg, nil
	}
	return nil, fmt.Errorf("%s was not loaded", name)
}
