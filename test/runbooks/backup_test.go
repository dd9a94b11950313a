package runbooks

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

func TestBackupAndRestore(t *testing.T) {
	t.Parallel()
	page, hub, folder := manual.Open(t, "docs/backup.md"), programs.StartHub(t), t.TempDir()
	shell, file := onHub(t, hub, words{"/srv/backups": folder}), filepath.Join(folder, "scout-hub.backup")
	untouched, rotated, revoked := hub.Enroll(), hub.Enroll(), hub.Enroll()
	unspent, pins := hub.Invite(), hub.Do("fingerprint").OK().Stdout

	page.Run(shell, "Taking one")
	followEncryptionBlocks(t, page, hub, folder)
	whole := readBackup(t, file)
	rotated.Do("rotate").OK()
	later := hub.Enroll()
	hub.Do("agent", "revoke", revoked.Status().AgentID).OK()
	hub.Kill()
	page.Step(shell, "Restoring", 1).Fails(fault.LocalState)
	rig.OK(t, os.RemoveAll(hub.Dir))

	rig.OK(t, os.WriteFile(file, whole[:len(whole)/2], 0o600))
	page.Step(shell, "Restoring", 1).Fails(fault.LocalState)
	if left, _ := os.ReadDir(hub.Dir); len(left) > 0 {
		t.Errorf("half a backup left %v", left)
	}

	rig.OK(t, os.WriteFile(file, whole, 0o600))
	hub.Process = page.Start(shell, "Restoring", 1)
	hub.AwaitReady()
	shows(t, hub.Do("fingerprint"), pins)
	for _, scout := range []*programs.Scout{untouched, rotated, later, revoked} {
		id := scout.Status().AgentID
		scout.Run()
		hub.AwaitConnected(id, true)
		answers(hub, id)
	}
	programs.NewScout(t).Enroll(unspent).Fails(fault.Denied, "revoked")
	shows(t, page.Step(shell, "Restoring", 2), rotated.Status().AgentID, later.Status().AgentID, "!"+untouched.Status().AgentID)
	shows(t, hub.Do("audit"), "backup.restore")
}

// readBackup checks the file's mode, first line and checksum.
func readBackup(t *testing.T, file string) []byte {
	t.Helper()
	info, err := os.Stat(file)
	rig.OK(t, err)
	whole, err := os.ReadFile(file)
	rig.OK(t, err)
	stream, err := gzip.NewReader(bytes.NewReader(whole))
	rig.OK(t, err)
	plain, err := io.ReadAll(stream)
	rig.OK(t, err)
	body, sum := plain[:len(plain)-72], string(plain[len(plain)-72:])
	if info.Mode() != 0o600 || !bytes.HasPrefix(body, []byte("scout-hub backup 1\n")) || sum != fmt.Sprintf("sha256:%x\n", sha256.Sum256(body)) {
		t.Errorf("the backup has mode %s, starts with %.19q and ends with %q", info.Mode(), body, sum)
	}
	return whole
}
