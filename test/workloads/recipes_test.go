package workloads

import (
	"crypto/x509"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

const (
	recipesPage = "docs/workload-recipes.md"
	// shortLife has a renewal every 3 s or so, and leaves a slow machine 10 s for each.
	shortLife = "--life 15s"

	shop, stranger, serverUser user = 4001, 4002, 4003
)

func TestTheRecipesWorkThroughRenewals(t *testing.T) {
	t.Parallel()
	page := manual.Open(t, recipesPage)
	for name, follow := range map[string]func(*reader){
		"nginx": followNginx, "HAProxy": followHAProxy, "PostgreSQL": followPostgreSQL, "Go": followGo, "Cloud federation": followCloud,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			follow(&reader{
				t: t, page: page, heading: name, hub: programs.StartHub(t),
				words: map[string]string{"sudo -u shop": shop.sudo(t), "--unix-user shop": "--unix-user " + shop.String()},
			})
		})
	}
}

// reader follows one recipe.
type reader struct {
	t       *testing.T
	page    *manual.Page
	heading string
	hub     *programs.Hub
	// words are what the reader types in place of the page's users, paths and addresses.
	words map[string]string
}

// shell takes further words, in pairs.
func (r *reader) shell(env []string, pairs ...string) manual.Shell {
	words := maps.Clone(r.words)
	for i := 0; i < len(pairs); i += 2 {
		words[pairs[i]] = pairs[i+1]
	}
	return manual.Shell{T: r.t, Dir: "/", Env: env, Replace: words}
}

func (r *reader) onHub(pairs ...string) manual.Shell {
	return r.shell([]string{"SCOUT_HUB_DATA_DIR=" + r.hub.Dir}, pairs...)
}

// addRules adds the client's rule and the server's, with more flags.
func (r *reader) addRules(flags string) {
	for _, heading := range []string{"Recipes for workloads", r.heading} {
		r.page.Step(r.onHub("workload add", "workload add "+flags), heading, 1).OK()
	}
}

// section is the page from the recipe's heading on.
func (r *reader) section() string {
	_, text, _ := strings.Cut(read(filepath.Join(programs.Root(r.t), recipesPage)), "\n## "+r.heading+"\n")
	return text
}

// block is the recipe's nth block in a language, counted from 1, with texts replaced.
func (r *reader) block(language string, n int, pairs ...string) string {
	text, _, _ := strings.Cut(strings.Split(r.section(), "```"+language+"\n")[n], "```")
	return strings.NewReplacer(pairs...).Replace(text)
}

// watch starts a block that keeps files current, and waits for one of them.
func (r *reader) watch(shell manual.Shell, heading string, n int, file string) {
	watcher := r.page.Start(shell, heading, n)
	r.t.Cleanup(func() {
		if r.t.Failed() {
			r.t.Logf("the log of the command that keeps %s:\n%s", file, watcher.Log())
		}
	})
	rig.Eventually(r.t, file, func() bool {
		if watcher.Exited() {
			r.t.Fatalf("the command ended:\n%s", watcher.Log())
		}
		_, err := os.Stat(file)
		return err == nil
	})
}

// client starts the client's files on a host, and returns the home that has them.
func (r *reader) client(on host) (home string) {
	home = shop.home(r.t)
	r.watch(r.shell(on.await("shop").endpoint(), "/home/shop", home), "curl", 1, home+"/tls/crl.pem")
	return home
}

// guarded is a running server that admits the workload shop.
type guarded struct {
	*programs.Process
	// call calls it with the files in a home, and with further words replaced.
	call func(home string, pairs ...string) programs.Result
	// presents returns the certificate that it shows to a client with those files.
	presents func(home string) *x509.Certificate
	// answer is what a call prints, and forbidden what another workload is told.
	answer, forbidden string
}

// check has one process of the server live through renewals, and then refuse a revoked host.
func (r *reader) check(server guarded) {
	t := r.t
	addRule(r.hub, "till --segment app --unix-user "+stranger.String())
	app, doomed := join(t, r.hub, "app-01", "app"), join(t, r.hub, "app-02", "app")
	home := r.client(app)
	wantIn := func(home string) (serial string) {
		t.Helper()
		before := pairIn(home + "/tls").Leaf
		result := server.call(home)
		// The page says that a renewal between the reads of the certificate and of the key fails that call.
		if strings.Contains(result.Stderr, "private key") && !before.Equal(pairIn(home+"/tls").Leaf) {
			result = server.call(home)
		}
		if got := strings.TrimSpace(result.OK().Stdout); got != server.answer {
			t.Fatalf("the answer is %q", got)
		}
		return before.SerialNumber.String()
	}
	wantOut := func(who string, result programs.Result, text string) {
		t.Helper()
		if result.Exit == 0 || !strings.Contains(result.Stderr, text) {
			t.Errorf("%s: exit %d, want %q: %s%s", who, result.Exit, text, result.Stdout, result.Stderr)
		}
	}

	clients, servers := map[string]bool{}, map[string]bool{}
	for range paced(t) {
		clients[wantIn(home)], servers[server.presents(home).SerialNumber.String()] = true, true
		if len(clients) > 2 && len(servers) > 2 {
			break
		}
	}
	till := stranger.home(t)
	app.await("till").do(stranger.command(t, "scout", "workload", "files", till+"/tls")).OK()
	wantOut("another workload", server.call(till, "sudo -u shop", stranger.sudo(t)), server.forbidden)
	wantOut("another name for the server", server.call(home, "web-01.example.org", "web-02.example.org"), "web-02.example.org")

	// With long lives, only the CRL can refuse the stolen files, and no renewal brings it along.
	r.addRules("--replace")
	long := func(cert *x509.Certificate) bool { return time.Until(cert.NotAfter) > time.Hour }
	stolen := shop.home(t)
	rig.Eventually(t, "the client's long life", func() bool { return long(pairIn(home + "/tls").Leaf) })
	rig.Eventually(t, "the server's long life", func() bool { return long(server.presents(home)) })
	rig.Eventually(t, "files to steal", func() bool {
		return doomed.do(shop.command(t, "scout", "workload", "files", stolen+"/tls")).Exit == 0 && long(pairIn(stolen+"/tls").Leaf)
	})
	wantIn(stolen)
	r.hub.Do("agent", "revoke", doomed.id).OK()
	began := time.Now()
	rig.Eventually(t, "the revoked host to be refused", func() bool { return server.call(stolen).Exit != 0 })
	t.Logf("the revoked host was refused after %s", time.Since(began).Round(time.Millisecond))
	rig.Eventually(t, "the CRL to be the cause", func() bool {
		return strings.Contains(server.call(stolen).Stderr+server.Log(), "certificate revoked")
	})
	if wantIn(home); server.Exited() {
		t.Error("the server did not last")
	}
}

// paced goes round twice a second, and fails the test if the loop has not ended in time.
func paced(t *testing.T) func(func() bool) {
	return func(round func() bool) {
		for end := time.Now().Add(rig.Timeout); round(); time.Sleep(time.Second / 2) {
			if time.Now().After(end) {
				t.Fatal("gave up waiting for renewals")
			}
		}
	}
}
