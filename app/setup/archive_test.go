package setup

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

var caHex, signerHex = strings.Repeat("a", 64), strings.Repeat("b", 64)

// formatOne is the start of a backup as the first release writes it, which every later one must read.
var formatOne = "scout-hub backup 1\n" + `{"taken_at":"2027-01-02T03:04:05Z","ca_fingerprint":"sha256:` + caHex +
	`","policy_signer_fp":"sha256:` + signerHex + `","keys":{"sha256:` + signerHex + `":"c2VjcmV0"}}` + "\n"

func formatOneManifest() Manifest {
	ca, _ := pki.ParseFingerprint(caHex)
	signer, _ := pki.ParseFingerprint(signerHex)
	return Manifest{
		TakenAt: time.Date(2027, 1, 2, 3, 4, 5, 0, time.UTC), Pins: policy.Pins{CA: ca, Signer: signer},
		Keys: map[pki.Fingerprint]ports.KeyRef{signer: ports.KeyRef("secret")},
	}
}

func summed(content string) string {
	return fmt.Sprintf("%ssha256:%x\n", content, sha256.Sum256([]byte(content)))
}

func packed(content string) []byte {
	var out bytes.Buffer
	w, _ := gzip.NewWriterLevel(&out, gzip.BestSpeed)
	_, _ = io.WriteString(w, content)
	_ = w.Close()
	return out.Bytes()
}

func readWhole(r io.Reader) (Manifest, string, error) {
	archive, err := OpenArchive(r)
	if err != nil {
		return Manifest{}, "", err
	}
	state, err := io.ReadAll(archive)
	return archive.Manifest, string(state), err
}

func TestTheFormatIsAsPromised(t *testing.T) {
	for _, state := range []string{"", "x", summed("a state that ends like a backup\n"), strings.Repeat("row\n", 50_000)} {
		var written bytes.Buffer
		err := writeArchive(&written, formatOneManifest(), func(w io.Writer) error {
			_, err := io.WriteString(w, state)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		unpacked, err := gzip.NewReader(&written)
		if err != nil {
			t.Fatal(err)
		}
		want := summed(formatOne + state)
		if got, err := io.ReadAll(unpacked); err != nil || string(got) != want {
			t.Errorf("wrote %.400q, %v", got, err)
		}
		manifest, got, err := readWhole(iotest.OneByteReader(bytes.NewReader(packed(want))))
		if err != nil || got != state || !reflect.DeepEqual(manifest, formatOneManifest()) {
			t.Errorf("read %d bytes of %d, %v", len(got), len(state), err)
		}
	}
}

func TestEveryTruncationAndDamageIsRefused(t *testing.T) {
	plain := summed(formatOne + "one row\nanother row\n")
	whole := packed(plain)
	refused := func(what string, at int, content []byte) {
		t.Helper()
		_, _, err := readWhole(bytes.NewReader(content))
		if fault.KindOf(err) != fault.LocalState || fault.HintOf(err) == "" || errors.Is(err, io.EOF) {
			t.Errorf("%s at %d: %v", what, at, err)
		}
	}
	for at := range whole {
		refused("cut", at, whole[:at])
		damaged := bytes.Clone(whole)
		damaged[at] ^= 0x10
		// Gzip has bits that mean nothing, such as its time stamp.
		if manifest, state, err := readWhole(bytes.NewReader(damaged)); err == nil &&
			(state != "one row\nanother row\n" || !reflect.DeepEqual(manifest, formatOneManifest())) {
			t.Errorf("damage at %d went unseen", at)
		}
	}
	// Packed afresh, only the backup's own checksum can tell.
	for at := range plain {
		refused("cut and packed again", at, packed(plain[:at]))
		damaged := []byte(plain)
		damaged[at] ^= 1
		refused("damaged and packed again", at, packed(string(damaged)))
	}
	refused("two in one file", 0, append(bytes.Clone(whole), whole...))
	refused("trailing bytes", 0, append(bytes.Clone(whole), "more than a gzip header"...))
}

func TestForeignFilesAreRefusedWithTheReason(t *testing.T) {
	changed := func(from, to string) []byte { return packed(summed(strings.Replace(formatOne, from, to, 1))) }
	for name, c := range map[string]struct {
		content []byte
		want    string
	}{
		"empty":           {nil, "not a backup"},
		"a database":      {[]byte("SQLite format 3\x00 and so on"), "not a backup"},
		"another archive": {packed("etc/passwd\x00\x00\x00"), "not a backup"},
		"newer":           {changed("backup 1", "backup 2"), "newer release"},
		"a key as a path": {changed(`"keys":{`, `"keys":{"../../escape":"eA==",`), "manifest"},
		"a nameless key":  {changed(`"keys":{`, `"keys":{"":"eA==",`), "manifest"},
		"no signer's key": {changed(`{"sha256:`+signerHex, `{"sha256:`+caHex), "manifest"},
		"endless header":  {changed("{", strings.Repeat(" ", maxHeader)+"{"), "cut short"},
	} {
		if _, _, err := readWhole(bytes.NewReader(c.content)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzArchive(f *testing.F) {
	f.Add([]byte(formatOne + "row\n"))
	f.Add([]byte(summed(formatOne)))
	f.Add([]byte("scout-hub backup 99999999999999999999\n{}\n"))
	f.Add(packed(summed(formatOne + "row\n")))
	f.Fuzz(func(t *testing.T, content []byte) {
		// Packing and summing let the fuzzer past the checks that it could never meet by chance.
		for _, file := range [][]byte{content, packed(string(content)), packed(summed(string(content)))} {
			manifest, state, err := readWhole(bytes.NewReader(file))
			if err != nil {
				if fault.KindOf(err) != fault.LocalState {
					t.Fatalf("an error of no kind: %v", err)
				}
				continue
			}
			unpacked, _ := gzip.NewReader(bytes.NewReader(file))
			plain, _ := io.ReadAll(unpacked)
			parts := strings.SplitAfterN(string(plain), "\n", 3)
			if string(plain) != summed(parts[0]+parts[1]+state) || len(manifest.Keys[manifest.Signer]) == 0 {
				t.Fatalf("accepted %q", plain)
			}
		}
	})
}
