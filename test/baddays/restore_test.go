package baddays

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestARestoredHubTakesBackHostsThatRotatedOrEnrolledSince(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	unchanged, rotated, off := hub.Connect("--name", "unchanged"), hub.Connect("--name", "rotated"), hub.Enroll("--name", "off")
	file := backUp(t, hub)

	rotated.Do("rotate").OK()
	off.Do("rotate").OK()
	snapshot := copyOf(t, off)
	off.Do("rotate").OK()
	newcomer := hub.Connect("--name", "newcomer", "--segment", "web")
	fleet := []*programs.Scout{unchanged, rotated, off, newcomer}

	loseAndRestore(t, hub, file)
	hub.Serve()
	off.Run()
	for _, scout := range fleet {
		status := scout.Status()
		hub.AwaitConnected(status.AgentID, true)
		scout.Do("rotate").OK()
		answers(hub, scout)
		if agent := hub.Agent(status.AgentID); agent.SPIFFEID != status.SPIFFEID || agent.Serial != scout.Status().Serial || len(agent.Flags) > 0 {
			t.Errorf("the Hub has %+v of %+v", agent, status)
		}
	}
	wantNames(t, hub.Agents(), "newcomer", "off", "rotated", "unchanged")
	if adopted := events(hub, "agent.adopt"); len(adopted) != 3 {
		t.Errorf("want three adoptions in the audit log, got %+v", adopted)
	}
	snapshot.Do("rotate").Fails(fault.Denied, "replaced by a newer one")
}

func TestAttestedHostsStayBoundToTheirChipAcrossARestore(t *testing.T) {
	t.Parallel()
	maker := swtpm.NewMaker(t)
	chip, other := maker.Start(), maker.Start()
	hub := programs.StartHub(t, "--tpm-roots", maker.RootsFile)
	enroll := func() *programs.Scout {
		scout := programs.NewScout(t)
		scout.Enroll(hub.Invite("--require-tpm"), "--key-store", string(chip.Store())).OK()
		return scout
	}
	rotated := enroll()
	hash, file := show(hub, rotated.Status().AgentID).Chip, backUp(t, hub)
	rotated.Do("rotate").OK()
	newcomer := enroll()

	loseAndRestore(t, hub, file)
	hub.Serve("--tpm-roots", maker.RootsFile)
	for _, scout := range []*programs.Scout{rotated, newcomer} {
		scout.Do("rotate", "--key-store", "file").Fails(fault.Denied, "made inside a TPM")
		scout.Do("rotate", "--key-store", string(other.Store())).Fails(fault.Denied, "must be in "+hash)
		scout.Do("rotate").OK()
		if got := show(hub, scout.Status().AgentID); got.Chip != hash || got.Evidence != "attested" {
			t.Errorf("the Hub has %+v, want the chip %s attested", got, hash)
		}
	}
}

func TestARestoreVoidsEveryEarlierTokenAndKeepsRevocations(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	host, revoked := hub.Enroll(), hub.Enroll()
	hub.Do("agent", "revoke", revoked.Status().AgentID).OK()
	spentSince := hub.Invite()
	void := []programs.Invitation{spentSince, hub.Invite("--uses", "5"), hub.Invite("--recover", host.Status().AgentID)}
	file := backUp(t, hub)
	programs.NewScout(t).Enroll(spentSince).OK()
	void = append(void, hub.Invite())

	if said := loseAndRestore(t, hub, file).Stdout; !strings.Contains(said, "tokens are void") || !strings.Contains(said, "must be repeated") {
		t.Errorf("restore said:\n%s", said)
	}
	hub.Serve()
	for _, invitation := range void {
		programs.NewScout(t).Enroll(invitation).Fails(fault.Denied, "token")
	}
	revoked.Do("rotate").Fails(fault.Denied, "revoked")
	host.Do("rotate").OK()
	hub.Enroll()
}

func TestABadBackupIsRefusedAndLeavesTheDirectoryEmpty(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	hub.Enroll("--name", "web-01")
	file := backUp(t, hub)
	good, err := os.ReadFile(file)
	rig.OK(t, err)
	reader, err := gzip.NewReader(bytes.NewReader(good))
	rig.OK(t, err)
	plain, err := io.ReadAll(reader)
	rig.OK(t, err)
	hub.Stop().OK()
	database, err := os.ReadFile(slices.Concat(glob(t, hub.Dir, "*.db"), glob(t, hub.Dir, "*.sqlite"))[0])
	rig.OK(t, err)

	target := programs.NewHub(t)
	rig.OK(t, os.Mkdir(target.Dir, 0o700))
	for name, content := range map[string][]byte{
		"empty":                     nil,
		"cut near its start":        good[:20],
		"cut in half":               good[:len(good)/2],
		"short of its last byte":    good[:len(good)-1],
		"cut and packed again":      pack(t, plain[:len(plain)-100]),
		"altered and packed again":  pack(t, bytes.ReplaceAll(plain, []byte("web-01"), []byte("web-02"))),
		"from a newer release":      pack(t, bytes.Replace(plain, []byte("backup 1"), []byte("backup 9"), 1)),
		"another program's archive": pack(t, []byte("-- PostgreSQL database dump\n")),
		"the database itself":       database,
	} {
		t.Run(name, func(t *testing.T) {
			bad := filepath.Join(t.TempDir(), "bad.backup")
			rig.OK(t, os.WriteFile(bad, content, 0o600))
			target.Command("restore", bad).Run(t).Fails(fault.LocalState, "backup", "hint:")
			if left := glob(t, target.Dir, "*"); len(left) > 0 {
				t.Fatalf("the directory holds %v", left)
			}
		})
	}
	target.Do("restore", file).OK()
	wantNames(t, target.Serve().Agents(), "web-01")
}

func TestAnotherDeploymentsBackupNeverReplacesOrAdoptsThisOne(t *testing.T) {
	t.Parallel()
	hub, foreign := programs.StartHub(t), backUp(t, programs.NewHub(t).Init())
	scout := hub.Enroll()
	hub.Stop().OK()
	hub.Do("restore", foreign).Fails(fault.LocalState, "not empty")
	hub.Serve()
	scout.Do("rotate").OK()

	loseAndRestore(t, hub, foreign)
	hub.Serve()
	scout.Do("rotate").Fails(fault.Trust, "not trusted as your Hub")
	wantNames(t, hub.Agents())
}

func pack(t *testing.T, plain []byte) []byte {
	t.Helper()
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	_, err := writer.Write(plain)
	rig.OK(t, err)
	rig.OK(t, writer.Close())
	return packed.Bytes()
}

func glob(t *testing.T, dir, pattern string) []string {
	t.Helper()
	names, err := filepath.Glob(filepath.Join(dir, pattern))
	rig.OK(t, err)
	return names
}
