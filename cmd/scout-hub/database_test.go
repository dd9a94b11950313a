package main

import (
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestAnUnreachableDatabaseIsReportedOnOneLineWithAHintThatHolds(t *testing.T) {
	t.Parallel()
	existing, archive := programs.NewHub(t).Init(), filepath.Join(t.TempDir(), "backup")
	existing.Do("backup", archive).OK()
	first, second := rig.FreeAddr(t), rig.FreeAddr(t)
	database := "--database=postgres://scout:secret@" + first + "," + second + "/scout"
	for command, result := range map[string]programs.Result{
		"init":        programs.NewHub(t).Do("init", "--host", "127.0.0.1", database),
		"restore":     programs.NewHub(t).Do("restore", archive, database),
		"serve":       existing.Start(database).Wait(),
		"backup":      existing.Do("backup", archive+"2", database),
		"fingerprint": existing.Do("fingerprint", database),
	} {
		result.Fails(fault.Unreachable)
		_, report, _ := strings.Cut(result.Stderr, "scout-hub: ")
		cause, hint, _ := strings.Cut(report, "\n")
		if strings.Contains(cause, `\t`) || strings.Count(cause, "dial tcp "+first) != 1 || strings.Count(cause, "dial tcp "+second) != 1 ||
			hint != "hint: check that it is running and can be reached from this host\n" {
			t.Errorf("%s printed:\n%s", command, result.Stderr)
		}
	}
}
