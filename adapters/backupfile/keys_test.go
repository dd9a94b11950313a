package backupfile

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/pem"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"filippo.io/age"
	"golang.org/x/crypto/ssh"
	"golang.org/x/text/encoding/unicode"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

// files holds contents by name.
type files map[string]string

func (f files) read(path string, limit int64) ([]byte, error) {
	content, ok := f[path]
	if !ok {
		return nil, &fs.PathError{Op: "open", Path: path, Err: fs.ErrNotExist}
	}
	return []byte(content[:min(int64(len(content)), limit)]), nil
}

type keyPair struct{ private, public string }

func agePair(t *testing.T) keyPair {
	private := run(t, nil, "age-keygen")
	return keyPair{string(private), string(run(t, private, "age-keygen", "-y"))}
}

func sshPair(key crypto.Signer) keyPair {
	public := bytes.TrimSpace(ssh.MarshalAuthorizedKey(rig.Must(ssh.NewPublicKey(key.Public()))))
	return keyPair{string(pem.EncodeToMemory(rig.Must(ssh.MarshalPrivateKey(key, "")))), string(public) + " ann@laptop\n"}
}

func newEd25519() ed25519.PrivateKey {
	_, key, err := ed25519.GenerateKey(nil)
	return rig.Must(key, err)
}

func restores(t *testing.T, backup []byte, identity string) {
	t.Helper()
	identities, err := ReadIdentities([]string{"key"}, files{"key": identity}.read)
	rig.OK(t, err)
	archive, err := Open(bytes.NewReader(backup), identities)
	rig.OK(t, err)
	rig.OK(t, archive.Verify())
}

func encryptedFor(t *testing.T, folder files, values ...string) []byte {
	t.Helper()
	recipients, err := ReadRecipients(values, folder.read)
	rig.OK(t, err)
	var encrypted bytes.Buffer
	rig.Must(Stream(&encrypted, recipients, writes(sample())))
	return encrypted.Bytes()
}

func TestEachKindOfKeyWorksWithAgeInBothDirections(t *testing.T) {
	for name, key := range map[string]keyPair{
		"age": agePair(t), "ssh-ed25519": sshPair(newEd25519()), "ssh-rsa": sshPair(rig.Must(rsa.GenerateKey(rand.Reader, 2048))),
	} {
		t.Run(name, func(t *testing.T) {
			file := filepath.Join(t.TempDir(), "key")
			rig.OK(t, os.WriteFile(file, []byte(key.private), 0o600))
			ours := encryptedFor(t, nil, key.public)
			if !bytes.Equal(run(t, ours, "age", "-d", "-i", file), sample()) {
				t.Error("age decrypts something else")
			}
			restores(t, run(t, sample(), "age", "-r", strings.TrimSpace(key.public)), key.private)

			armored := run(t, sample(), "age", "-a", "-r", strings.TrimSpace(key.public))
			armored = bytes.ReplaceAll(append([]byte("\n"), armored...), []byte("\n"), []byte("\r\n"))
			for _, save := range []func(string) (string, error){
				unicode.UTF8BOM.NewEncoder().String, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String,
			} {
				onWindows := func(content string) string { return rig.Must(save(strings.ReplaceAll(content, "\n", "\r\n"))) }
				restores(t, armored, onWindows(key.private))
				list := onWindows("# the team\n\n" + agePair(t).public + key.public)
				restores(t, encryptedFor(t, files{"age1-and-ssh.txt": list}, "age1-and-ssh.txt"), key.private)
			}
		})
	}
}

func TestPostQuantumKeysWorkOnlyAmongThemselves(t *testing.T) {
	first, second := rig.Must(age.GenerateHybridIdentity()), rig.Must(age.GenerateHybridIdentity())
	restores(t, encryptedFor(t, nil, first.Recipient().String(), second.Recipient().String()), second.String())
	_, err := ReadRecipients([]string{first.Recipient().String(), agePair(t).public}, files{}.read)
	wantFault(t, err, fault.Usage, "post-quantum")
}

func TestAnUnusableKeyIsExplainedAndNeverQuoted(t *testing.T) {
	native, sshKey, curve := agePair(t), sshPair(newEd25519()), sshPair(rig.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)))
	secret := regexp.MustCompile(`AGE-SECRET-KEY-\w+`).FindString(native.private)
	folder := files{
		"age": native.private, "age.pub": native.public, "ssh": sshKey.private, "ssh.pub": sshKey.public,
		"ecdsa": curve.private, "team": native.public + curve.public, "mistyped": secret[:60],
		"comments": "# nobody\n", "huge": strings.Repeat("#", maxKeyFile+1), "plugin": "AGE-PLUGIN-YUBIKEY-1QQQQ\n",
		"locked-ssh": string(pem.EncodeToMemory(rig.Must(ssh.MarshalPrivateKeyWithPassphrase(newEd25519(), "", []byte("word"))))),
		"locked-age": string(run(t, []byte(native.private), "age", "-a", "-r", strings.TrimSpace(native.public))),
	}
	check := func(err error, want string) {
		t.Helper()
		wantFault(t, err, fault.Usage, want)
		for _, part := range []string{secret[20:40], strings.Split(sshKey.private, "\n")[3]} {
			if err != nil && strings.Contains(strings.ToUpper(err.Error()+fault.HintOf(err)), strings.ToUpper(part)) {
				t.Errorf("the error for %q quotes a key", want)
			}
		}
	}
	for value, want := range map[string]string{
		secret: "is a private key", strings.ToLower(secret): "is a private key", native.private: "is a private key",
		sshKey.private: "is a private key", "age": "line 3 of age is a private key", "ssh": "line 1 of ssh is a private key",
		secret[5:]: "neither a public key nor a file", "missing": "file does not exist", "": "not a public key",
		native.public[:30]: "mistyped", "age1yubikey1qqqq": "backup - | age -r", "team": "line 2 of team is not an SSH key",
		sshKey.public + sshKey.public: "several lines", "comments": "holds no key", "huge": "too long",
	} {
		_, err := ReadRecipients([]string{native.public, value}, folder.read)
		check(err, want)
	}
	for path, want := range map[string]string{
		secret: "takes a file", secret[5:]: "file does not exist", "age.pub": "is a public key", "ssh.pub": "is a public key",
		"ecdsa": "not an SSH private key", "mistyped": "not a private key", "comments": "holds no key",
		"plugin": "age -d", "locked-ssh": "age -d", "locked-age": "age -d",
	} {
		_, err := ReadIdentities([]string{"age", path}, folder.read)
		check(err, want)
	}
}

// An empty list without an error would mean a backup that is not encrypted.
func FuzzAKeyFileGivesKeysOrAHint(f *testing.F) {
	key := rig.Must(age.GenerateX25519Identity())
	for _, seed := range []string{"", "\xff\xfe#\x00", "ssh-rsa AAAA", "-----BEGIN", key.String(), "#\r\n" + key.Recipient().String()} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		read := files{"file": content}.read
		for _, value := range []string{"file", content} {
			if keys, err := ReadRecipients([]string{value}, read); len(keys) == 0 && fault.HintOf(err) == "" {
				t.Errorf("no recipient, and the error %v", err)
			}
		}
		if keys, err := ReadIdentities([]string{"file"}, read); len(keys) == 0 && fault.HintOf(err) == "" {
			t.Errorf("no identity, and the error %v", err)
		}
	})
}
