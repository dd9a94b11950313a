package firstboot

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// strace kills the Hub as it first makes one system call on one file.
func TestAKillDuringSetupLeavesItNotDoneOrDone(t *testing.T) {
	t.Parallel()
	rig.Need(t, "strace")
	for _, step := range []struct {
		call, file string
		done       bool
	}{
		{"rename", ".setup.pending", false},
		{"rename", "root.key", false},
		{"rename", "cluster.secret", false},
		{"rename", "setup.toml", false},
		{"read", ".setup.pending", true}, // between the CA's commit and the admin user's
		{"rename", "setup.done", true},
		{"unlink", ".setup.pending", true},
	} {
		t.Run(step.call+" "+step.file, func(t *testing.T) {
			t.Parallel()
			hub := programs.NewHub(t)
			serve := hub.Command("serve", "--setup", "--setup-addr", rig.FreeAddr(t))
			calls := "/^" + step.call + "(at2?)?$"
			serve.Args = append([]string{
				"strace", "-fqq", "-o", "/dev/null", "-P", filepath.Join(hub.Dir, step.file), "-e", "trace=" + calls, "-e", "inject=" + calls + ":signal=KILL",
			}, serve.Args...)
			victim := serve.Start(t)
			if status, page := send(submission(t, printedURL(t, victim), everything())); status == http.StatusOK {
				t.Fatalf("the Hub was not killed:\n%s", page)
			}
			victim.Wait()

			var want pins
			if step.done {
				want = pinsOf(hub)
				hub.Serve("--setup")
			} else {
				hub.Do("fingerprint").Fails(fault.Usage, "scout-hub init")
				page := submit(t, startSetup(t, hub), everything())
				hub.AwaitReady()
				if want = pinsOf(hub); !strings.Contains(page, want.CA) {
					t.Errorf("the page does not show %s", want.CA)
				}
			}
			asAlice(t, hub, want.CA, "user", "list").OK()
			hub.Enroll()
			for name, want := range map[string]bool{"root.key": true, "cluster.secret": true, "setup.toml": true, "setup.done": true, ".setup.pending": false} {
				if has(hub, name) != want {
					t.Errorf("%s is there: %t", name, !want)
				}
			}
		})
	}
}
