package hardware

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

var keyFileHolds = map[ports.KeyKind]string{
	ports.FileKey: "BEGIN PRIVATE KEY", ports.TPMKey: "BEGIN TSS2 PRIVATE KEY", ports.SealedKey: "BEGIN TSS2 PRIVATE KEY", ports.PKCS11Key: "pkcs11:token=",
}

func wantKind(t *testing.T, keyFile string, kind ports.KeyKind) {
	t.Helper()
	if content := read(t, keyFile); !strings.Contains(content, keyFileHolds[kind]) || strings.Contains(content, softhsm.PIN) {
		t.Fatalf("%s is not the key file of a %s key", keyFile, kind)
	}
}

func TestScoutEnrollsConnectsRotatesAndRestartsOnEachStore(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			m := newMachine(t)
			scout := scoutWith(t, m.token)
			scout.Enroll(hub.Invite(), "--key-store", m.store(kind)).OK()
			first, firstKey := scout.Status(), read(t, scout.File("agent.key"))
			answers(hub, scout.Run())

			scout.Do("rotate").OK()
			answers(hub, scout)
			scout.Stop().OK()
			answers(hub, scout.Run())

			now := scout.Status()
			if now.AgentID != first.AgentID || now.Serial == first.Serial || now.KeyStore != string(kind) || len(now.Warnings) > 0 {
				t.Errorf("from %+v to %+v", first, now)
			}
			if read(t, scout.File("agent.key")) == firstKey || hub.Agent(now.AgentID).Serial != now.Serial {
				t.Error("the key is the old one, or the Hub has not seen the new one")
			}
			wantKind(t, scout.File("agent.key"), kind)
			rig.Eventually(t, "the Hub to show the store", func() bool {
				return strings.Contains(hub.Do("agent", "show", now.AgentID).OK().Stdout, "reported: "+string(kind))
			})
		})
	}
}

func TestALiveIdentityMovesBetweenAnyTwoStores(t *testing.T) {
	t.Parallel()
	hub, m := programs.StartHub(t), newMachine(t)
	scout := scoutWith(t, m.token)
	scout.Enroll(hub.Invite()).OK()
	first := scout.Status()
	answers(hub, scout.Run())

	// From the file store, this tour takes each of the twelve moves once.
	for _, next := range []int{1, 0, 2, 0, 3, 1, 2, 1, 3, 2, 3, 0} {
		kind := kinds[next]
		moved := programs.JSON[programs.Status](scout.Do("rotate", "--json", "--key-store", m.store(kind)))
		if moved.AgentID != first.AgentID || moved.KeyStore != string(kind) {
			t.Fatalf("a move to %s gave %+v", kind, moved)
		}
		wantKind(t, scout.File("agent.key"), kind)
		answers(hub, scout)
		if kind == ports.PKCS11Key {
			wantPairs(t, m.token, 1)
		} else {
			wantPairs(t, m.token, 0)
		}
	}
	if scout.Exited() || len(hub.Agents()) != 1 {
		t.Error("Scout ended, or became another agent")
	}
}

func TestAHubRunsWithItsCAAndSignerInEachStore(t *testing.T) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			m := newMachine(t)
			hub := hubWith(t, m.token).Init("--ca-key-store", m.store(kind), "--signer-key-store", m.store(kind)).Serve()
			scout := hub.Connect()
			hub.Stop().OK()
			hub.Serve()
			scout.Do("rotate").OK()
			answers(hub, scout)

			files, err := filepath.Glob(filepath.Join(hub.Dir, "keys", "*"))
			if err != nil || len(files) != 2 {
				t.Fatalf("the Hub's key files are %v, %v", files, err)
			}
			for _, file := range files {
				wantKind(t, file, kind)
			}
		})
	}
}

func TestTPM2ToolsSignWithAnEnrolledKey(t *testing.T) {
	t.Parallel()
	chip := swtpm.StartBlank(t)
	scout := programs.StartHub(t).Enroll(in(chip.Store()))
	dir := chip.Path("")
	write(t, dir, "message", "signed by another program")
	chip.Tool("tpm2_load", "-r", scout.File("agent.key"), "-c", "key.ctx")
	chip.Tool("tpm2_sign", "-c", "key.ctx", "-g", "sha384", "-f", "plain", "-o", "signature", "message")
	write(t, dir, "public.pem", run(t, dir, "openssl", "x509", "-in", scout.File("agent.crt"), "-pubkey", "-noout"))
	run(t, dir, "openssl", "dgst", "-sha384", "-verify", "public.pem", "-signature", "signature", "message")
}

func TestPKCS11ToolSeesKeysThatOnlySignAndNeverLeave(t *testing.T) {
	t.Parallel()
	token := softhsm.New(t)
	store := string(token.Store())
	hub := hubWith(t, token).Init("--ca-key-store", store, "--signer-key-store", store).Serve()
	scoutWith(t, token).Enroll(hub.Invite(), in(token.Store())).OK()
	wantPairs(t, token, 3)
	for _, half := range ourKeys(token) {
		if half.Private && (half.Usage != "sign" || half.Access != "sensitive, always sensitive, never extractable, local") {
			t.Errorf("pkcs11-tool shows %+v", half)
		}
	}
}

func TestACAFromCSRInTheTokenUnderAnRSARootRunsAFleet(t *testing.T) {
	t.Parallel()
	token, dir := softhsm.New(t), t.TempDir()
	hub := hubWith(t, token)
	write(t, dir, "issuing.csr", hub.Do("ca", "csr", "--ca-key-store", string(token.Store())).OK().Stdout)
	write(t, dir, "ca.ext", "basicConstraints=critical,CA:TRUE,pathlen:0\nkeyUsage=critical,keyCertSign,cRLSign\n")
	run(t, dir, "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "root.key", "-out", "root.pem",
		"-subj", "/CN=Company Root", "-days", "3650", "-addext", "keyUsage=critical,keyCertSign,cRLSign")
	issuing := run(t, dir, "openssl", "x509", "-req", "-in", "issuing.csr", "-CA", "root.pem", "-CAkey", "root.key", "-days", "1000", "-extfile", "ca.ext")
	hub.Init("--ca-cert", write(t, dir, "chain.pem", read(t, filepath.Join(dir, "root.pem"))+issuing)).Serve()
	wantPairs(t, token, 1)

	fleet := []*programs.Scout{hub.Connect(), hub.Connect(), hub.Connect()}
	hub.Do("agent", "command", "--all", "rotate", "--timeout", "90s").OK()
	for _, scout := range fleet {
		answers(hub, scout)
		run(t, dir, "openssl", "verify", "-purpose", "sslclient", "-CAfile", "root.pem", "-untrusted", scout.File("ca.crt"), scout.File("agent.crt"))
	}
	hub.Do("agent", "revoke", fleet[0].Status().AgentID).OK()
	fleet[0].Do("rotate").Fails(fault.Denied, "revoked")
}

func TestABuildWithoutCgoExplainsItselfAndKeepsItsOtherStores(t *testing.T) {
	t.Parallel()
	m, program := newMachine(t), filepath.Join(t.TempDir(), "scout")
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", program, "./cmd/scout")
	build.Dir, build.Env = programs.Root(t), append(os.Environ(), "CGO_ENABLED=0")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	invitation, scout := programs.StartHub(t).Invite(), scoutWith(t, m.token)
	enroll := func(store ports.KeyStore) programs.Result {
		command := scout.Command(append([]string{"enroll", in(store)}, invitation.Flags()...)...)
		command.Args[0] = program
		return command.Run(t)
	}
	enroll(m.token.Store()).Fails(fault.KeyStore, "built without cgo", "CGO_ENABLED=1")
	enroll(m.chip.Store()).OK()
}
