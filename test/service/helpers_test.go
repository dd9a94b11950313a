package service

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func read(path string) string { return string(rig.Must(os.ReadFile(path))) }

func write(path, content string) string {
	rig.Check(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	return value
}

func run(t *testing.T, args ...string) programs.Result {
	t.Helper()
	rig.Need(t, args[0])
	return programs.Command{Args: args}.Run(t)
}

func wantAll(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// tree describes all that is under a directory, so that any change shows.
func tree(dir string) (all string) {
	_ = filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			info := rig.Must(entry.Info())
			content, _ := os.ReadFile(path) // not all are files
			all += fmt.Sprintln(path, info.Mode(), info.ModTime(), string(content))
		}
		return nil
	})
	return all
}

// statusOf has the zero value while `scout run` is starting.
func statusOf(scout *programs.Scout) (status programs.Status) {
	_ = json.Unmarshal([]byte(scout.Do("status", "--json").Stdout), &status)
	return status
}

func warnings(status programs.Status) (codes []string) {
	for _, warning := range status.Warnings {
		codes = append(codes, warning.Code)
	}
	return codes
}

func awaitWarning(t *testing.T, scout *programs.Scout, code string) (status programs.Status) {
	t.Helper()
	rig.Eventually(t, "the warning "+code, func() bool {
		status = statusOf(scout)
		return status.Running && slices.Contains(warnings(status), code)
	})
	return status
}

func awaitHealth(t *testing.T, scout *programs.Scout) {
	t.Helper()
	rig.Eventually(t, "status --check to pass", func() bool { return scout.Do("status", "--check").Exit == 0 })
}
