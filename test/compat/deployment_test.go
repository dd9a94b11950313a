//go:build compat

package compat

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

// deployment is a Hub with some of everything that a Hub stores. None of its Scouts is running.
type deployment struct {
	t   *testing.T
	hub *programs.Hub

	current, revoked, attested *programs.Scout
	behind                     *programs.Scout // is still on the first CA
	unspent, void, recovery    programs.Invitation
	// printed has the output of the commands that made it.
	printed map[string]document
}

var roles = []string{"admin", "enroller", "viewer"}

// populate leaves the Hub serving. An empty database is SQLite.
func (v version) populate(t *testing.T, database string) *deployment {
	devices := devices{swtpm.Start(t), softhsm.New(t)}
	hub := v.newHub(t, devices.token.Env(), "SCOUT_HUB_TPM_ROOTS="+devices.chip.Maker.RootsFile)
	d := &deployment{t: t, hub: hub, printed: map[string]document{}}
	d.do("init", "--host", "127.0.0.1", "--database="+database)
	hub.Serve()

	d.enroll(v, "pruned")
	rig.Eventually(t, "an agent to be pruned", func() bool { return len(programs.JSON[[]document](d.do("agent prune", "--unseen", "1s"))) > 0 })
	d.clone(v)
	d.attested = v.newScout(t)
	d.attested.Enroll(hub.Invite("--name", "attested", "--require-tpm"), "--key-store", devices.stores()["tpm"]).OK()

	d.do("settings set", "cert_lifetime", "30d", "token_ttl", "2h", "heartbeat_interval", "45s", "expiry_grace", "90d", "audit_retention", "400d")
	d.keep("policy apply", applyPolicy(t, hub, "lab"))
	for _, role := range roles {
		d.do("user add", role+"1", "--role", role, "--new-password-file", write(t, "an earlier "+password))
		d.do("user passwd", role+"1", "--new-password-file", write(t, password))
	}
	d.do("user add", "gone", "--new-password-file", write(t, password))
	d.do("user remove", "gone")

	d.behind = d.enroll(v, "behind")
	d.do("signer prepare")
	backUp(t, hub)
	d.do("signer switch")
	rootKey := filepath.Join(hub.Dir, "root.key")
	d.do("ca prepare", "--root-key", rootKey, "--ca-key-store", devices.stores()["tpm"])
	d.do("backup", filepath.Join(t.TempDir(), "backup"))
	d.do("ca switch")

	d.current = d.enroll(v, "current")
	id := connect(hub, d.current)
	d.keep("scout report", d.current.Do("report", "inventory", write(t, `{"disks": [1, 2], "os": "Débian"}`), "--json"))
	d.keep("scout rotate", d.current.Do("rotate", "--json"))
	for _, name := range []string{"ping", "status", "doctor"} {
		d.keep("agent command "+name, command(hub, id, name))
	}
	for _, name := range []string{"status", "doctor", "version"} {
		d.keep("scout "+name, d.current.Do(name, "--json"))
	}
	d.keep("scout tpm-info", d.current.Do("tpm-info", "--key-store", devices.stores()["tpm"], "--json"))
	d.current.Stop().OK()

	d.revoked = d.enroll(v, "revoked")
	d.do("agent revoke", "revoked")
	d.enroll(v, "lost")
	d.recovery = programs.JSON[programs.Invitation](d.do("token create", "--recover", "lost"))
	d.unspent = programs.JSON[programs.Invitation](d.do("token create", "--uses", "3", "--ttl", "7d", "--segment", "lab", "--label", "rack=4"))
	d.void = hub.Invite("--require-tpm")
	d.do("token revoke", d.void.ID)
	status := programs.JSON[struct{ Hubs []struct{ Serials []string } }](d.do("ca status"))
	d.do("cert revoke", status.Hubs[0].Serials[0])

	d.do("signer prepare", "--signer-key-store", devices.stores()["tpm-sealed"])
	d.do("ca prepare", "--root-key", rootKey, "--ca-key-store", devices.stores()["pkcs11"])
	backUp(t, hub)

	// A restart writes out what the Hub keeps in memory for a while, such as heartbeats.
	hub.Stop().OK()
	hub.Serve()
	return d
}

func (d *deployment) enroll(v version, name string) *programs.Scout {
	scout := v.newScout(d.t)
	d.keep("scout enroll", scout.Enroll(d.hub.Invite("--name", name), "--segment", "web", "--location", "Zürich", "--label", "role="+name, "--json"))
	return scout
}

// clone runs two copies of a host until the Hub flags its agent.
func (d *deployment) clone(v version) {
	d.do("settings set", "heartbeat_interval", "1s")
	original, copied := d.enroll(v, "cloned"), v.newScout(d.t)
	programs.Command{Args: []string{"cp", "-a", original.Dir, copied.Dir}}.Run(d.t).OK()
	id := connect(d.hub, original)
	copied.Run()
	rig.Eventually(d.t, "the clone flag", func() bool { return slices.Contains(d.hub.Agent(id).Flags, "clone_suspected") })
	original.Stop().OK()
	copied.Stop().OK()
}

func (d *deployment) do(command string, args ...string) programs.Result {
	d.t.Helper()
	return d.keep(command, d.hub.Do(slices.Concat(strings.Fields(command), args, []string{"--json"})...))
}

func (d *deployment) keep(command string, result programs.Result) programs.Result {
	d.t.Helper()
	earlier, _ := d.printed[command].([]document)
	d.printed[command] = append(earlier, programs.JSON[document](result))
	return result
}

// content is all that a Hub's commands show of what it stores.
func content(hub *programs.Hub) map[string]document {
	shown := map[string]document{}
	show := func(name string, args ...string) {
		shown[name] = programs.JSON[document](hub.Do(append(args, "--json")...))
	}
	for _, command := range []string{"agent list", "token list", "user list", "settings show", "policy show", "ca status", "audit"} {
		show(command, strings.Fields(command)...)
	}
	for _, agent := range hub.Agents() {
		show("agent show "+agent.Name, "agent", "show", agent.ID)
	}
	return shown
}

// afterRestart allows for the Hub's own node, and for the audit events of a start or a restore.
var afterRestart = leniency{changing: []string{"hubs"}, growing: []string{"audit"}}

// wantWorking uses what no command shows: password hashes, token digests, keys and successions.
// The Scouts are the release's, and the Hub serves at the address that they know.
func (d *deployment) wantWorking(hub *programs.Hub) {
	t := d.t
	for _, role := range roles {
		hub.Do("token", "list", "--user", role+"1", "--password-file", write(t, password)).OK()
	}
	if !programs.InCRL(t, d.revoked.Certificate()) || programs.InCRL(t, d.current.Certificate()) {
		t.Error("the CRL does not list exactly the revoked agent")
	}
	wantRevoked(t, d.revoked.Do("rotate"))
	d.current.Do("rotate").OK()
	d.attested.Do("rotate").OK()

	hub.Do("signer", "switch").OK()
	hub.Do("ca", "switch").OK()
	pins := hub.Invite()
	d.behind.Do("rotate").OK()
	if moved := programs.JSON[programs.Invitation](d.behind.Do("status", "--json")); moved.CA != pins.CA || moved.Signer != pins.Signer {
		t.Errorf("a Scout followed the successions to %s and %s, want %s and %s", moved.CA, moved.Signer, pins.CA, pins.Signer)
	}
	if adopted := programs.JSON[[]document](hub.Do("audit", "--action", "agent.adopt", "--json")); len(adopted) > 0 {
		t.Errorf("the Hub had lost certificates, and adopted them: %v", adopted)
	}
}
