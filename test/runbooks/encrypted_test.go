package runbooks

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

type backupSummary struct {
	File        string `json:"file"`
	Keys        int    `json:"keys"`
	PrivateKeys int    `json:"private_keys"`
	Encrypted   bool   `json:"encrypted"`
}

type ageKey struct{ file, recipient string }

func newAgeKey(t *testing.T) ageKey {
	t.Helper()
	rig.Need(t, "age", "age-keygen")
	file := filepath.Join(t.TempDir(), "key.txt")
	output(t, "", "age-keygen", "-o", file)
	return ageKey{file, strings.TrimSpace(output(t, "", "age-keygen", "-y", file))}
}

func output(t *testing.T, stdin string, args ...string) string {
	t.Helper()
	return programs.Command{Args: args, Stdin: stdin}.Run(t).OK().Stdout
}

func saved(t *testing.T, content string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "file")
	rig.OK(t, os.WriteFile(file, []byte(content), 0o600))
	return file
}

func restoreFrom(t *testing.T, hub *programs.Hub, stdin string, args ...string) programs.Result {
	t.Helper()
	command := hub.Command(append([]string{"restore"}, args...)...)
	command.Stdin = stdin
	return command.Run(t)
}

// followEncryptionBlocks runs the part of docs/backup.md that is about age and pipes.
func followEncryptionBlocks(t *testing.T, page *manual.Page, hub *programs.Hub, folder string) {
	rig.Need(t, "age", "age-keygen")
	shellOn := func(hub *programs.Hub) manual.Shell {
		shell := onHub(t, hub, words{"/srv/backups": folder, "ssh vault": "sh -c"})
		shell.Dir = folder
		return shell
	}
	// The pipe's reader writes the same file, so each restore reads what one of the two ways made.
	for i, heading := range []string{"Encrypting", "Through a pipe"} {
		page.Run(shellOn(hub), heading)
		restored := programs.NewHub(t)
		page.Step(shellOn(restored), "Restoring an encrypted backup", i+1).OK()
		shows(t, restored.Do("fingerprint"), hub.Do("fingerprint").OK().Stdout)
	}
}

func TestAgeDecryptsABackupForEachRecipient(t *testing.T) {
	t.Parallel()
	hub, first, second := programs.NewHub(t).Init(), newAgeKey(t), newAgeKey(t)
	file := filepath.Join(t.TempDir(), "backup.age")
	decrypts := func(key ageKey) bool {
		result := programs.Command{Args: []string{"age", "-d", "-i", key.file, file}}.Run(t)
		if result.Exit == 0 {
			readBackup(t, saved(t, result.Stdout))
		}
		return result.Exit == 0
	}

	shows(t, hub.Do("backup", file), "holds private keys and is not encrypted")
	shows(t, hub.Do("backup", file, "--recipient", first.recipient, "--recipient", second.recipient), "2 recipients", "!not encrypted")
	if !decrypts(first) || !decrypts(second) {
		t.Error("a recipient cannot decrypt")
	}

	hub.Serve()
	config := saved(t, fmt.Sprintf("recipient = [%q]", saved(t, second.recipient)))
	if summary := programs.JSON[backupSummary](hub.Do("backup", file, "--config", config, "--json")); !summary.Encrypted || summary.PrivateKeys != 2 {
		t.Errorf("the summary is %+v", summary)
	}
	hub.Do("backup", file).Fails(fault.Usage, "would not be encrypted", "--recipient")
	hub.Do("backup", file, "--recipient", "").Fails(fault.Usage, "not a public key")
	hub.Do("backup", file, "--config", saved(t, "recipient = []")).Fails(fault.Usage, "empty list")
	if decrypts(first) || !decrypts(second) {
		t.Error("the file is not the backup for the config's recipient")
	}

	private := regexp.MustCompile(`AGE-SECRET-KEY-1(\w+)`).FindStringSubmatch(string(rig.Must(os.ReadFile(first.file))))
	for _, args := range [][]string{{"backup", file, "--recipient", private[0]}, {"restore", file, "--identity", private[0]}} {
		if result := hub.Do(args...).Fails(fault.Usage, "private key"); strings.Contains(result.Stdout+result.Stderr, private[1]) {
			t.Errorf("%s printed the key", args[0])
		}
	}
}

func TestASwitchWaitsForAFileAndNotAPipe(t *testing.T) {
	t.Parallel()
	hub, key := programs.StartHub(t), newAgeKey(t)
	hub.Do("signer", "prepare").OK()

	piped := hub.Do("backup", "-", "--json").OK()
	readBackup(t, saved(t, piped.Stdout))
	var summary backupSummary
	rig.OK(t, json.Unmarshal([]byte(piped.Stderr), &summary))
	if want := (backupSummary{File: "-", Keys: 3, PrivateKeys: 3}); summary != want {
		t.Errorf("the summary is %+v, want %+v", summary, want)
	}
	hub.Do("backup", "-", "--recipient", key.recipient).Fails(0, "encrypted for 1 recipient", "still waits")
	hub.Do("signer", "switch").Fails(fault.Usage, "backup")

	rig.Need(t, "script")
	line := "scout-hub backup - --data-dir " + hub.Dir
	programs.Command{Args: []string{"sh", "-c", line + " > /dev/full"}}.Run(t).Fails(fault.LocalState, "cannot write the backup")
	onTerminal := programs.Command{Args: []string{"script", "--quiet", "--return", "--command", line, "/dev/null"}, Env: []string{"SHELL=/bin/sh"}}.Run(t)
	if !strings.Contains(onTerminal.Fails(fault.Usage).Stdout, "is a terminal") {
		t.Errorf("a terminal showed %q", onTerminal.Stdout)
	}

	hub.Do("backup", filepath.Join(t.TempDir(), "backup.age"), "--recipient", key.recipient).OK()
	hub.Do("signer", "switch").OK()
}

func TestABackupOfReferencesClaimsNoPrivateKeysUnlessOneHoldsAPIN(t *testing.T) {
	t.Parallel()
	token, hub, file := softhsm.New(t), programs.NewHub(t), filepath.Join(t.TempDir(), "backup")
	hub.Env = []string{token.Env()}
	hub.Init("--ca-key-store", string(token.Store()), "--signer-key-store", string(token.Store()))
	shows(t, hub.Do("backup", file), "not encrypted", "!private keys")

	keyFile := rig.Must(filepath.Glob(filepath.Join(hub.Dir, "keys/*.key")))[0]
	withPIN := strings.Replace(string(rig.Must(os.ReadFile(keyFile))), "pin-source="+token.PINFile, "pin-value="+softhsm.PIN, 1)
	rig.OK(t, os.WriteFile(keyFile, []byte(withPIN), 0o600))
	shows(t, hub.Do("backup", file), "holds private keys", "!"+softhsm.PIN)
}

// ageChunk is the size of an encrypted chunk: 64 KiB and a tag.
const ageChunk = 64<<10 + 16

// padded adds two age chunks of white space after a backup's rows, so that a restore has loaded them when it meets a cut.
func padded(t *testing.T, backup string) string {
	t.Helper()
	content := rig.Must(io.ReadAll(rig.Must(gzip.NewReader(strings.NewReader(backup)))))
	content = append(content[:len(content)-72], bytes.Repeat([]byte("\n"), 2*ageChunk)...)
	var packed strings.Builder
	stream := rig.Must(gzip.NewWriterLevel(&packed, gzip.NoCompression))
	rig.Must(fmt.Fprintf(stream, "%ssha256:%x\n", content, sha256.Sum256(content)))
	rig.OK(t, stream.Close())
	return packed.String()
}

func TestAWrongIdentityOrACutLeavesNothing(t *testing.T) {
	t.Parallel()
	source, key, other := programs.NewHub(t).Init(), newAgeKey(t), newAgeKey(t)
	plain := padded(t, source.Do("backup", "-").OK().Stdout)
	whole, armored := output(t, plain, "age", "-r", key.recipient), output(t, plain, "age", "-a", "-r", key.recipient)
	// The payload follows the header's last line and a nonce of 16 bytes.
	payload := regexp.MustCompile(`\n--- \S+\n`).FindStringIndex(whole)[1] + 16
	changed := []byte(whole)
	changed[len(changed)-1] ^= 1

	for name, database := range map[string]func(*testing.T) string{
		"SQLite":     func(*testing.T) string { return "" },
		"PostgreSQL": func(t *testing.T) string { return postgres.Start(t).NewDatabase(t) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub, flag := programs.NewHub(t), "--database="+database(t)
			refused := func(backup, why string, args ...string) {
				t.Helper()
				restoreFrom(t, hub, backup, append(args, "-", flag)...).Fails(fault.LocalState, why, "hint:")
				if left, _ := os.ReadDir(hub.Dir); len(left) > 0 {
					t.Fatalf("a refusal of %d bytes left %v", len(backup), left)
				}
			}
			refused(whole, "not encrypted for any key", "--identity", other.file)
			refused(whole, "give --identity")
			refused(plain, "leave out --identity", "--identity", key.file)
			for _, cut := range []int{40, payload - 1, payload, payload + ageChunk, payload + 2*ageChunk} {
				refused(whole[:cut], "cut short", "--identity", key.file)
			}
			for _, backup := range []string{whole[:payload+ageChunk+1], whole[:len(whole)-1], whole + "x", string(changed), armored[:len(armored)-10]} {
				refused(backup, "damaged", "--identity", key.file)
			}

			// A restore needs an empty database, so this also shows that no row was left.
			restoreFrom(t, hub, "", saved(t, whole), "--identity", other.file, "--identity", key.file, flag).OK()
			shows(t, hub.Do("fingerprint"), source.Do("fingerprint").OK().Stdout)
		})
	}

	hub, identity := programs.NewHub(t), string(rig.Must(os.ReadFile(key.file)))
	restoreFrom(t, hub, identity, "-", "--identity", "-").Fails(fault.Usage, "both")
	if !programs.JSON[backupSummary](restoreFrom(t, hub, identity, saved(t, armored), "--identity", "-", "--json")).Encrypted {
		t.Error("the summary says that the backup was plain")
	}
}

// fileTrace is a folder in which strace records what a command does to files.
type fileTrace string

func traced(t *testing.T, command programs.Command) (programs.Command, fileTrace) {
	rig.Need(t, "strace")
	dir := t.TempDir()
	command.Args = append([]string{
		"strace", "-ff", "--seccomp-bpf", "-y", "-o", dir + "/trace", "-e", "trace=openat,write,pwrite64,writev,pwritev",
	}, command.Args...)
	return command, fileTrace(dir)
}

var (
	openedToWrite = regexp.MustCompile(`(?m)^openat\(.*O_(?:WRONLY|RDWR).* = \d+<(/[^>]*)>`)
	wroteToFile   = regexp.MustCompile(`(?m)^\w*write\w*\((\d+)<(/[^>]*)>.* = (\d+)$`)
	databaseFile  = regexp.MustCompile(`/hub\.db(-wal|-shm|-journal)?$`)
)

// written gives the bytes written to each file that was opened for writing, even if it is gone.
// It leaves out the database, and the standard output and error.
func (f fileTrace) written() map[string]int {
	sizes := map[string]int{}
	for _, file := range rig.Must(filepath.Glob(string(f) + "/trace.*")) {
		trace := string(rig.Must(os.ReadFile(file)))
		for _, match := range openedToWrite.FindAllStringSubmatch(trace, -1) {
			sizes[match[1]] += 0
		}
		for _, match := range wroteToFile.FindAllStringSubmatch(trace, -1) {
			if match[1] != "1" && match[1] != "2" {
				sizes[match[2]] += rig.Must(strconv.Atoi(match[3]))
			}
		}
	}
	for path := range sizes {
		if databaseFile.MatchString(path) {
			delete(sizes, path)
		}
	}
	return sizes
}

func (f fileTrace) total() (bytes int) {
	for _, size := range f.written() {
		bytes += size
	}
	return bytes
}

func TestNoPlainCopyTouchesADisk(t *testing.T) {
	t.Parallel()
	hub, key, file := programs.NewHub(t).Init(), newAgeKey(t), filepath.Join(t.TempDir(), "backup.age")
	// Every byte that reaches a file must be in the encrypted result, which leaves none for a copy.
	backUp := func(way string) {
		command, trace := traced(t, hub.Command("backup", file, "--recipient", key.recipient))
		command.Run(t).OK()
		output(t, "", "age", "-d", "-i", key.file, file)
		if size := len(rig.Must(os.ReadFile(file))); trace.total() != size {
			t.Errorf("%s, a backup of %d bytes wrote %v", way, size, trace.written())
		}
		command, trace = traced(t, hub.Command("backup", "-", "--recipient", key.recipient))
		output(t, command.Run(t).OK().Stdout, "age", "-d", "-i", key.file)
		if trace.total() != 0 {
			t.Errorf("%s, a piped backup wrote %v", way, trace.written())
		}
	}
	backUp("offline")

	serve, trace := traced(t, hub.Command("serve", "--enroll-addr", hub.EnrollAddr, "--nats-addr", hub.NATSAddr, "--pki-addr", hub.PKIAddr, "--admin-addr", hub.AdminAddr))
	hub.Process = serve.Start(t)
	hub.AwaitReady()
	atStart := trace.total()
	backUp("online")
	if atStart == 0 || trace.total() != atStart {
		t.Errorf("the Hub had written %d bytes when it was ready, and now %v", atStart, trace.written())
	}

	// A restore writes the key files and the directory's own small files, and nothing that is as large as the backup.
	restored := programs.NewHub(t)
	command, trace := traced(t, restored.Command("restore", file, "--identity", key.file))
	command.Run(t).OK()
	plainSize, sizes := len(output(t, "", "age", "-d", "-i", key.file, file)), []int{0}
	for path, size := range trace.written() {
		if sizes = append(sizes, size); !strings.HasPrefix(path, restored.Dir+"/") {
			t.Errorf("a restore wrote to %s", path)
		}
	}
	if largest := slices.Max(sizes); largest == 0 || largest >= plainSize {
		t.Errorf("a restore of %d bytes wrote %v", plainSize, trace.written())
	}
}
