package firstboot

import (
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestGenerateMakesADeploymentOnceAndPrintsItsPins(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t)
	hub.Start("--generate").Wait().Fails(fault.Usage, "--host")

	hub.Serve("--generate", "--host", "127.0.0.1")
	first, host := pinsOf(hub), hub.Enroll()
	if out := hub.Stop().OK().Stdout; !strings.Contains(out, first.CA) || !strings.Contains(out, first.Signer) || !strings.Contains(out, "root.key") {
		t.Errorf("the pins are %v, and it printed:\n%s", first, out)
	}
	if hub.Serve("--generate", "--host", "127.0.0.1"); pinsOf(hub) != first {
		t.Error("a restart made another deployment")
	}
	host.Do("rotate").OK()
}

func TestAFullyConfiguredHubBootsStraightThrough(t *testing.T) {
	t.Parallel()
	acme := newCompany(t)
	config := fileHolding(t, "hub.toml", []byte("setup = true\nhost = ['127.0.0.1']\nca_cert = '"+acme.chainFile+"'\nca_key = '"+acme.keyFile+"'\n"))
	hub := programs.NewHub(t).Serve("--config", config)
	if hub.Invite().CA != acme.pin || !has(hub, "setup.done") || strings.Contains(hub.Output(), "code=") {
		t.Errorf("the CA is %s, and it printed:\n%s", acme.pin, hub.Output())
	}
	host := hub.Enroll()

	// The Hub has its own copy by now.
	hub.Stop().OK()
	if err := os.Remove(acme.keyFile); err != nil {
		t.Fatal(err)
	}
	hub.Serve("--config", config)
	host.Do("rotate").OK()
}

func TestSetupWritesTheMarkerOfADeploymentThatLacksOne(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t).Init()
	first := pinsOf(hub)
	if err := os.Remove(filepath.Join(hub.Dir, "setup.done")); err != nil {
		t.Fatal(err)
	}
	if hub.Serve("--setup"); !has(hub, "setup.done") || pinsOf(hub) != first {
		t.Errorf("it printed:\n%s", hub.Output())
	}
}

func TestALostDatabaseIsNeverAnsweredWithANewCA(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t).Init()
	for _, path := range rig.Must(filepath.Glob(hub.Dir + "/hub.db*")) {
		if err := os.Remove(path); err != nil {
			t.Fatal(err)
		}
	}
	before := filesOf(t, hub)
	for _, way := range []string{"--generate", "--setup", "--setup=false"} {
		hub.Start(way, "--host", "127.0.0.1").Wait().Fails(fault.LocalState, "restore")
	}
	hub.Do("init", "--host", "127.0.0.1").Fails(fault.LocalState, "restore")
	if after := filesOf(t, hub); after != before {
		t.Errorf("the files were\n%s\nand are\n%s", before, after)
	}
}

func TestInitNeverOverwritesADeployment(t *testing.T) {
	t.Parallel()
	hub, acme := programs.NewHub(t).Init(), newCompany(t)
	first := pinsOf(hub)
	refused := func() {
		t.Helper()
		before := filesOf(t, hub)
		hub.Do("init", "--host", "other.example").Fails(fault.LocalState, "already a deployment", first.CA)
		hub.Do("init", "--host", "other.example", "--ca-cert", acme.chainFile, "--ca-key", acme.keyFile).Fails(fault.LocalState, "already a deployment")
		if after := filesOf(t, hub); after != before || pinsOf(hub) != first {
			t.Errorf("the files were\n%s\nand are\n%s", before, after)
		}
	}
	refused()
	hub.Serve()
	refused()
}

func TestServeWithoutADeploymentNamesTheWaysToMakeOne(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t)
	hub.Start().Wait().Fails(fault.Usage, "scout-hub init", "--setup")
	if has(hub, ".") {
		t.Error("it made the directory")
	}
}

func TestExplicitConfigBeatsTheOverlay(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t)
	form := everything()
	form["hosts"] = "page.example"
	submit(t, startSetup(t, hub), form)
	hub.AwaitReady()
	wantHost := func(want string) {
		t.Helper()
		if got := rig.Must(url.Parse(hub.Invite().HubURL)).Hostname(); got != want {
			t.Errorf("hosts are told %s, want %s", got, want)
		}
		hub.Stop().OK()
	}
	wantHost("page.example")

	config := fileHolding(t, "hub.toml", []byte("host = ['file.example']\n"))
	hub.Serve("--config", config)
	wantHost("file.example")
	hub.Env = []string{"SCOUT_HUB_HOST=env.example"}
	hub.Serve()
	wantHost("env.example")
	hub.Env = nil
	hub.Serve("--host", "flag.example")
	wantHost("flag.example")

	// None of those replaced the overlay, which is what counts without them.
	hub.Serve()
	wantHost("page.example")
	if err := os.WriteFile(filepath.Join(hub.Dir, "setup.toml"), []byte("host = ['edited.example']\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	hub.Serve()
	wantHost("edited.example")
}

func TestThePageCannotOverruleConfig(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t)
	config := fileHolding(t, "hub.toml", []byte("host = ['config.example']\ntrust_domain = 'config.example'\n"+
		"[[users]]\nname = 'bob'\npassword_file = '"+fileHolding(t, "password", []byte(password))+"'\n"))
	form := everything()
	form["trust_domain"] = "page.example"
	submit(t, startSetup(t, hub, "--config", config), form)
	hub.AwaitReady()

	invitation := hub.Invite()
	if !strings.HasPrefix(invitation.HubURL, "https://config.example:") {
		t.Errorf("hosts are told %s", invitation.HubURL)
	}
	invitation.HubURL = "https://" + hub.EnrollAddr
	host := programs.NewScout(t)
	if host.Enroll(invitation).OK(); !strings.HasPrefix(host.Status().SPIFFEID, "spiffe://config.example/") {
		t.Errorf("the host is %s", host.Status().SPIFFEID)
	}
	if users := programs.JSON[[]struct{ Name string }](hub.Do("user", "list", "--json")); len(users) != 1 || users[0].Name != "bob" {
		t.Errorf("the users are %v", users)
	}
}

func TestWhatThePageWasGivenIsKeptPrivate(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t)
	page := submit(t, startSetup(t, hub), everything())
	hub.AwaitReady()
	if said := page + hub.Log() + hub.Output(); strings.Contains(said, password) || strings.Contains(said, clusterSecret) {
		t.Errorf("a secret is in:\n%s", said)
	}
	err := filepath.WalkDir(hub.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if mode := rig.Must(entry.Info()).Mode(); mode&0o077 != 0 {
			t.Errorf("%s has the mode %s", path, mode)
		}
		content, _ := os.ReadFile(path) // a directory has none
		if strings.Contains(string(content), password) || strings.Contains(string(content), clusterSecret) != (entry.Name() == "cluster.secret") {
			t.Errorf("%s holds the wrong secrets", path)
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}
