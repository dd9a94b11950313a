package service

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

func TestNginxOnTheExportedBundleLivesThroughACASwitchAndRefusesSiblingsAndRevokedHosts(t *testing.T) {
	t.Parallel()
	rig.Need(t, "nginx", "curl", "openssl")
	const heading = "Requiring a Scout's certificate in nginx"
	dir, token := rig.ShortTempDir(t), softhsm.New(t)
	hub, server, export := programs.NewHub(t), programs.NewScout(t), dir+"/export"
	hub.Env = []string{token.Env()}
	hub.Init().Serve()

	reload := write(dir+"/reload", `cd "$(dirname "$0")"; if [ -e nginx.pid ]; then kill -HUP "$(cat nginx.pid)"; fi`)
	settings := strings.NewReplacer("/var/lib/scout/export", export, `"systemctl"`, `"sh", "`+reload+`"`).Replace(blockAfter(t, identityPage, heading, "toml"))
	server.Env = []string{"SCOUT_CONFIG=" + write(dir+"/config.toml", settings)}
	server.Enroll(hub.Invite()).OK()
	addr := startNginx(t, dir, heading, "/var/lib/scout/export", export) // so both files are there when enroll ends
	awaitHealth(t, server.Run())
	identity := rig.Must(os.Readlink(export + "/current"))

	// A client sends its whole chain, which must not get it further than its leaf does.
	answer := func(host *programs.Scout) string {
		chain := write(dir+"/client.pem", read(host.File("agent.crt"))+read(host.File("ca.crt")))
		return run(t, "curl", "-s", "-o", os.DevNull, "-w", "%{http_code}", "--cacert", dir+"/server.crt", "--cert", chain, "--key", host.File("agent.key"), "https://"+addr).Stdout
	}
	want := func(who string, host *programs.Scout, status string) {
		t.Helper()
		rig.Eventually(t, status+" for "+who, func() bool { return answer(host) == status })
	}
	stays, moves := hub.Enroll(), hub.Enroll()
	want("a host", stays, "200")
	sibling, _ := siblingHub(t, hub, export+"/ca.pem")
	want("another CA under the same root", sibling.Enroll(), "400")

	rig.Eventually(t, "the heartbeat that tells of the export", func() bool { return hub.Agent(server.Status().AgentID).Version != "" })
	hub.Do("ca", "prepare", "--root-key", filepath.Join(hub.Dir, "root.key"), "--ca-key-store", string(token.Store())).OK()
	hub.Do("backup", dir+"/backup").OK()
	if switched := hub.Do("ca", "switch").OK(); strings.Count(read(export+"/bundle.pem"), "BEGIN") != 2 || strings.Contains(switched.Stdout, "lacks") {
		t.Fatalf("the switch did not wait for the bundle:\n%s", switched.Stdout)
	}
	moves.Do("rotate").OK()
	if read(moves.File("ca.crt")) == read(stays.File("ca.crt")) {
		t.Fatal("the host has not moved")
	}
	want("a host on the new CA", moves, "200")
	want("a host on the old CA", stays, "200")

	for _, host := range []*programs.Scout{moves, stays} {
		id := host.Status().AgentID
		before, began := read(export+"/crl.pem"), time.Now()
		hub.Do("agent", "revoke", id).OK()
		rig.Eventually(t, "a new crl.pem", func() bool { return read(export+"/crl.pem") != before })
		t.Logf("the revocation took %s", time.Since(began))
		want("a revoked host", host, "400")
	}
	if rig.Must(os.Readlink(export+"/current")) != identity {
		t.Error("the bundle or a CRL has switched the identity's files")
	}

	server.Do("rotate").OK()
	hub.Do("ca", "retire").OK()
	rig.Eventually(t, "the old CA to leave", func() bool { return strings.Count(read(export+"/bundle.pem"), "BEGIN") == 1 })

	// With no Hub and no export, as after a reboot, the files come back and still tell who is revoked.
	hub.Stop()
	server.Stop().OK()
	rig.Check(os.RemoveAll(export))
	rig.Check(os.Mkdir(export, 0o755))
	awaitWarning(t, server.Run(), "not_connected")
	verify := func(host *programs.Scout) programs.Result {
		return run(t, "openssl", "verify", "-x509_strict", "-purpose", "sslclient", "-crl_check_all", "-no-CApath", "-no-CAstore",
			"-CAfile", export+"/bundle.pem", "-CRLfile", export+"/crl.pem", host.File("agent.crt"))
	}
	verify(server).OK()
	wantAll(t, verify(moves).Stderr, "certificate revoked")
	list, _ := pem.Decode([]byte(read(export + "/crl.pem")))
	if end := rig.Must(x509.ParseRevocationList(list.Bytes)).NextUpdate; end.Before(server.Certificate().NotAfter) {
		t.Errorf("the CRL ends at %s, before a host's certificate", end)
	}

	server.Stop().OK()
	rig.Check(os.Remove(export + "/bundle.pem"))
	write(export+"/bundle.pem", "mine")
	if status := awaitWarning(t, server.Run(), "export_bundle_failed"); slices.Contains(warnings(status), "export_failed") || read(export+"/bundle.pem") != "mine" {
		t.Errorf("with another program's bundle.pem: %+v", status)
	}
}
