package backupfile

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// sample is a backup that fills several age chunks.
func sample() []byte {
	key := rig.Must(pki.ParseFingerprint(strings.Repeat("ab", sha256.Size)))
	manifest := setup.Manifest{Pins: policy.Pins{CA: key, Signer: key}, Keys: map[pki.Fingerprint]ports.KeyRef{key: []byte("key")}}
	content := fmt.Sprintf("scout-hub backup 1\n%s\n%s", rig.Must(json.Marshal(manifest)), strings.Repeat("row\n", 50_000))
	var packed bytes.Buffer
	stream := rig.Must(gzip.NewWriterLevel(&packed, gzip.NoCompression))
	rig.Must(fmt.Fprintf(stream, "%ssha256:%x\n", content, sha256.Sum256([]byte(content))))
	rig.Check(stream.Close())
	return packed.Bytes()
}

func writes(content []byte) func(io.Writer) error {
	return func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	}
}

func run(t *testing.T, stdin []byte, program string, args ...string) []byte {
	t.Helper()
	rig.Need(t, program)
	cmd := exec.Command(program, args...)
	cmd.Stdin, cmd.Stderr = bytes.NewReader(stdin), t.Output()
	out, err := cmd.Output()
	rig.OK(t, err)
	return out
}

func wantFault(t *testing.T, err error, kind fault.Kind, text string) {
	t.Helper()
	if fault.KindOf(err) != kind || fault.HintOf(err) == "" || !strings.Contains(err.Error()+" "+fault.HintOf(err), text) {
		t.Errorf("got %v, with the hint %q; want exit code %d and %q", err, fault.HintOf(err), kind, text)
	}
}

func TestABadBackupIsNeitherSavedNorFinished(t *testing.T) {
	key, whole := rig.Must(age.GenerateX25519Identity()), sample()
	changed := bytes.Replace(whole, []byte("row"), []byte("raw"), 1)
	for why, write := range map[string]func(io.Writer) error{
		"cut short":    writes(whole[:len(whole)-1]),
		"damaged":      writes(changed),
		"not a backup": writes(bytes.Repeat([]byte("html"), 50_000)),
		"went away": func(w io.Writer) error {
			return errors.Join(writes(whole)(w), fault.LocalState.Errorf("the source went away").Hint("try again"))
		},
	} {
		for _, recipients := range []Recipients{nil, {key.Recipient()}} {
			dir := t.TempDir()
			_, err := SaveFor(filepath.Join(dir, "backup"), recipients, write)
			wantFault(t, err, fault.LocalState, why)
			if left := rig.Must(os.ReadDir(dir)); len(left) > 0 {
				t.Errorf("%s: left %v", why, left)
			}
		}
		var piped bytes.Buffer
		_, err := Stream(&piped, Recipients{key.Recipient()}, write)
		wantFault(t, err, fault.LocalState, why)
		if _, err := io.ReadAll(rig.Must(age.Decrypt(&piped, key))); err == nil {
			t.Errorf("%s: age takes the stream as whole", why)
		}
	}
}

func TestAFileThatReadsBackDifferentlyIsRefused(t *testing.T) {
	sum := sha256.Sum256([]byte("written"))
	rig.OK(t, readBack(strings.NewReader("written"), sum[:]))
	if readBack(strings.NewReader("writte"), sum[:]) == nil {
		t.Error("a shorter file passed")
	}
}

func TestOnlyABackupIsReplaced(t *testing.T) {
	key, whole := rig.Must(age.GenerateX25519Identity()).Recipient(), sample()
	var encrypted bytes.Buffer
	rig.Must(Stream(&encrypted, Recipients{key}, writes(whole)))
	for name, old := range map[string]struct {
		content []byte
		refusal string
	}{
		"empty":            {},
		"plain backup":     {content: whole},
		"encrypted backup": {content: encrypted.Bytes()},
		"short text":       {[]byte("1234\n"), "not a backup"},
		"longer text":      {[]byte("-> scout-hub-backup\n"), "not a backup"},
		"other age file":   {run(t, []byte("notes"), "age", "-r", key.String()), "did not encrypt"},
		"armored age file": {run(t, []byte("notes"), "age", "-a", "-r", key.String()), "did not encrypt"},
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "backup")
			rig.OK(t, os.WriteFile(file, old.content, 0o644))
			_, err := SaveFor(file, Recipients{key}, writes(whole))
			if old.refusal == "" {
				rig.OK(t, err)
			} else {
				wantFault(t, err, fault.Usage, old.refusal)
			}
			if kept := bytes.Equal(rig.Must(os.ReadFile(file)), old.content); kept != (old.refusal != "") {
				t.Errorf("the old file was kept: %t", kept)
			}
		})
	}
}
