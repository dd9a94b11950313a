package reference

import (
	"fmt"
	"go/ast"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/programs"
)

func pages(t *testing.T) (paths []string) {
	found, _ := filepath.Glob(filepath.Join(programs.Root(t), "docs/*.md"))
	for _, path := range found {
		paths = append(paths, "docs/"+filepath.Base(path))
	}
	return append(paths, "README.md")
}

func TestTheManualUsesOnlyFlagsThatExist(t *testing.T) {
	for _, page := range pages(t) {
		checkCommandLines(t, page, read(t, page))
	}
}

var (
	link        = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	title       = regexp.MustCompile(`(?m)^#+ (.*)$`)
	punctuation = regexp.MustCompile(`[^\w -]`)
)

func TestEveryLinkLeadsSomewhereAndTheREADMEToEveryPage(t *testing.T) {
	for _, page := range pages(t) {
		if page != "README.md" && !strings.Contains(read(t, "README.md"), "]("+page+")") {
			t.Errorf("the README does not list %s", page)
		}
		for _, match := range link.FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			if _, err := os.Stat(filepath.Join(programs.Root(t), target)); err != nil {
				t.Errorf("%s links to %s, which is not there", page, target)
			} else if match[2] != "" && !slices.ContainsFunc(title.FindAllStringSubmatch(read(t, target), -1), func(found []string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(found[1]), ""), " ", "-") == match[2]
			}) {
				t.Errorf("%s links to #%s, which %s lacks", page, match[2], target)
			}
		}
	}
}

func TestEveryExitCodeAndErrorCodeIsExplained(t *testing.T) {
	page := read(t, "docs/errors.md")
	for kind := fault.Internal; kind <= fault.LocalState; kind++ {
		if !strings.Contains(page, fmt.Sprintf("\n| %d | ", kind)) {
			t.Errorf("docs/errors.md lacks the exit code %d", kind)
		}
	}
	codes := 0
	for _, spec := range constants(t, "domain/fault") {
		if of, ok := spec.Type.(*ast.Ident); ok && of.Name == "Code" {
			codes++
			if code := strings.Trim(spec.Values[0].(*ast.BasicLit).Value, `"`); !strings.Contains(page, "`"+code+"`") {
				t.Errorf("docs/errors.md lacks the code %s", code)
			}
		}
	}
	if codes == 0 {
		t.Error("no codes were found in the source")
	}
}
