package main

import (
	"os"
	"strings"
	"testing"
)

func TestVerdictAndReport(t *testing.T) {
	for _, c := range []struct {
		name, body, want string
		ci, ok           bool
	}{
		{"a pass is counted", ``, "1 passed, 0 failed, 0 skipped", true, true},
		{"a skip is named with its reason", `t.Skip("swtpm is not installed")`, "sample TestSample (sample_test.go:3: swtpm is not installed)", false, true},
		{"a skip fails under CI", `t.Skip("swtpm is not installed")`, "1 skipped", true, false},
		{"a failure shows its output", `t.Error("went wrong")`, "went wrong", false, false},
		{"a crash shows its output", `go panic("crashed"); select {}`, "panic: crashed", false, false},
		{"a build error is shown", `nonsense()`, "undefined: nonsense", false, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			for name, content := range map[string]string{
				"go.mod":         "module sample\ngo 1.26\n",
				"sample_test.go": "package sample\nimport \"testing\"\nfunc TestSample(t *testing.T) { " + c.body + " }\n",
			} {
				if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
					t.Fatal(err)
				}
			}
			var out strings.Builder
			err := run([]string{"-vet=off", "."}, &out, c.ci)
			if (err == nil) != c.ok || !strings.Contains(out.String(), c.want) {
				t.Errorf("got %v and:\n%s\nwant success %v and %q", err, out.String(), c.ok, c.want)
			}
		})
	}
}
