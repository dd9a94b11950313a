package packaging

import (
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig/programs"
)

func TestOnlyANewInstallOfAScoutThatKnowsItGetsRecoverByChip(t *testing.T) {
	t.Parallel()
	script := makeInstaller(t, programs.NewHub(t).Init(), "--hub-url", "https://127.0.0.1:1")
	from := filepath.Dir(unitPath(t, "scout"))
	wantAll(t, read(from, "config.toml"), "\nrecover_by_chip = true\n")
	for name, prepare := range map[string]func(*fakeRoot){
		"new":        func(*fakeRoot) {},
		"configured": func(h *fakeRoot) { write(t, h.path(configPath), "location = 'attic'\n", 0o644) },
		"older scout": func(h *fakeRoot) {
			write(t, h.path("usr/bin/scout"), "#!/bin/sh\ncase $* in *--recover-by-chip*) exit 2 ;; esac\n", 0o755)
			run(t, "mkdir", "-p", h.path("etc")).OK()
			run(t, "install", "-D", from+"/scout.service", h.path("usr/lib/systemd/system/scout.service")).OK()
			run(t, "install", "-D", from+"/sysusers.conf", h.path("usr/lib/sysusers.d/scout.conf")).OK()
			run(t, "install", "-D", from+"/tmpfiles.conf", h.path("usr/lib/tmpfiles.d/scout.conf")).OK()
		},
	} {
		h := newFakeRoot(t)
		prepare(h)
		h.install(script, "", "--no-enroll").OK()
		if config := read(h.path(configPath)); strings.Contains(config, `recover_by_chip = "true"`) != (name == "new") {
			t.Errorf("on a host that is %s, the config is:\n%s", name, config)
		}
	}
}
