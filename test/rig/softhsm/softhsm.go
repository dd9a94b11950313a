// Package softhsm gives a test a PKCS#11 token of its own: SoftHSM in a temporary folder.
package softhsm

import (
	"crypto/rand"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

const (
	// Module is where Debian installs the library.
	Module = "/usr/lib/softhsm/libsofthsm2.so"
	// PIN is every token's user PIN.
	PIN = "user-pin-4711"

	configVariable = "SOFTHSM2_CONF"
)

// Token is an initialized token.
type Token struct {
	Label   string
	PINFile string

	t      testing.TB
	dir    string
	folder string // SoftHSM's folder for this token
}

// New makes a token for programs that run with Env.
func New(t testing.TB) *Token {
	t.Helper()
	rig.Need(t, "softhsm2-util", "pkcs11-tool")
	dir := rig.ShortTempDir(t)
	// A library that is still running for an earlier test must not know this label.
	k := &Token{Label: "test-" + rand.Text()[:8], PINFile: filepath.Join(dir, "pin"), t: t, dir: dir}
	k.must(os.Mkdir(k.path("tokens"), 0o700))
	k.writeConfig()
	k.WritePIN(PIN + "\n")
	k.AddToken(k.Label)
	folders, err := filepath.Glob(k.path("tokens/*"))
	k.must(err)
	k.folder = folders[0]
	return k
}

func (k *Token) writeConfig() {
	k.t.Helper()
	k.must(os.WriteFile(k.path("conf"), []byte("directories.tokendir = "+k.path("tokens")+"\nlog.level = ERROR\n"), 0o600))
}

// OnlyECDSA turns off every other mechanism, as on a smart card.
func (k *Token) OnlyECDSA() {
	k.t.Helper()
	conf, err := os.ReadFile(k.path("conf"))
	k.must(err)
	k.must(os.WriteFile(k.path("conf"), append(conf, "slots.mechanisms = CKM_EC_KEY_PAIR_GEN,CKM_ECDSA\n"...), 0o600))
}

// Replica returns a token with the same label, PIN and keys, which has its own Env and is removed on its own.
func (k *Token) Replica() *Token {
	k.t.Helper()
	replica := &Token{Label: k.Label, PINFile: k.PINFile, t: k.t, dir: rig.ShortTempDir(k.t)}
	replica.folder = filepath.Join(replica.path("tokens"), filepath.Base(k.folder))
	k.must(os.CopyFS(replica.folder, os.DirFS(k.folder)))
	replica.writeConfig()
	return replica
}

// InProcess makes a token for the test's own process. SoftHSM takes its folder from the
// environment, so the test cannot be parallel.
func InProcess(t testing.TB) *Token {
	t.Helper()
	k := New(t)
	t.Setenv(configVariable, k.path("conf"))
	return k
}

// Env is the NAME=value with which a child process finds the token.
func (k *Token) Env() string { return configVariable + "=" + k.path("conf") }

// Store returns the key-store string.
func (k *Token) Store() ports.KeyStore { return ports.KeyStore(k.uri(Module, "")) }

// Ref returns the URI of a key, given as in "object=ca" or "id=%01".
func (k *Token) Ref(key string) ports.KeyRef { return ports.KeyRef(k.uri(Module, ";"+key)) }

func (k *Token) uri(module, key string) string {
	return "pkcs11:token=" + k.Label + key + "?module-path=" + module + "&pin-source=" + k.PINFile
}

// WritePIN replaces the PIN file's content. The token's PIN stays.
func (k *Token) WritePIN(content string) {
	k.t.Helper()
	k.must(os.WriteFile(k.PINFile, []byte(content), 0o600))
}

// AddToken makes one more token in the same library, with any label.
func (k *Token) AddToken(label string) {
	k.t.Helper()
	k.run("softhsm2-util", "--module", Module, "--init-token", "--free", "--label", label, "--pin", PIN, "--so-pin", "officer-pin")
}

// AddTwin makes a second token with this one's label, which stays until remove is called.
func (k *Token) AddTwin() (remove func()) {
	k.t.Helper()
	k.AddToken(k.Label)
	return func() {
		folders, err := filepath.Glob(k.path("tokens/*"))
		k.must(err)
		for _, folder := range folders {
			if folder != k.folder {
				k.must(os.RemoveAll(folder))
			}
		}
	}
}

// Remove pulls the token out.
func (k *Token) Remove() {
	k.t.Helper()
	k.must(os.Rename(k.folder, k.path("removed")))
}

// Return puts the token back.
func (k *Token) Return() {
	k.t.Helper()
	k.must(os.Rename(k.path("removed"), k.folder))
}

// SaveTokenFile returns a function that puts the token's file back after a program was killed. Unlike a real token,
// SoftHSM runs inside the program, and each login empties and rewrites the file that holds
// the token's label and PINs. Keys are in other files, which stay as the kill left them.
func (k *Token) SaveTokenFile() (restore func()) {
	k.t.Helper()
	path := filepath.Join(k.folder, "token.object")
	whole, err := os.ReadFile(path)
	k.must(err)
	return func() {
		k.t.Helper()
		left, err := os.ReadFile(path)
		if k.must(err); len(left) < len(whole) {
			k.must(os.WriteFile(path, whole, 0o600))
		}
	}
}

// Tool runs pkcs11-tool, logged in to the token, and returns what it prints.
func (k *Token) Tool(args ...string) string {
	k.t.Helper()
	return k.run("pkcs11-tool", append([]string{"--module", Module, "--token-label", k.Label, "--login", "--pin", PIN}, args...)...)
}

// Generate makes someone else's key pair. The type is as in "EC:secp384r1" or "rsa:2048".
func (k *Token) Generate(keyType, label, hexID string) {
	k.t.Helper()
	k.Tool("--keypairgen", "--key-type", keyType, "--label", label, "--id", hexID)
}

// Object is a key as pkcs11-tool describes it.
type Object struct {
	Private                  bool
	Label, ID, Usage, Access string
}

// Objects lists the private and public keys. It leaves out the blanks that SoftHSM keeps
// when a process dies before a new object has a name or a key.
func (k *Token) Objects() (objects []Object) {
	k.t.Helper()
	inKey := false // a blank that has no class yet is listed as a "Data object"
	for line := range strings.Lines(k.Tool("--list-objects")) {
		if !strings.HasPrefix(line, " ") {
			if inKey = strings.Contains(line, " Key Object;"); inKey {
				objects = append(objects, Object{Private: strings.HasPrefix(line, "Private")})
			}
		} else if name, value, _ := strings.Cut(strings.TrimSpace(line), ":"); inKey {
			last := &objects[len(objects)-1]
			if field := (map[string]*string{"label": &last.Label, "ID": &last.ID, "Usage": &last.Usage, "Access": &last.Access})[name]; field != nil {
				*field = strings.TrimSpace(value)
			}
		}
	}
	return slices.DeleteFunc(objects, func(o Object) bool {
		return o.ID == "" && (o.Label == "" || o.Label == "<empty>") && !strings.Contains(o.Access, "local")
	})
}

func (k *Token) run(program string, args ...string) string {
	k.t.Helper()
	command := exec.Command(program, args...)
	command.Env = append(os.Environ(), k.Env())
	var warnings strings.Builder // apart, or they land in the middle of a line
	command.Stderr = &warnings
	out, err := command.Output()
	if err != nil {
		k.t.Fatalf("%s %q: %v\n%s%s", program, args, err, out, &warnings)
	}
	return string(out)
}

func (k *Token) path(name string) string { return filepath.Join(k.dir, name) }

func (k *Token) must(err error) {
	k.t.Helper()
	if err != nil {
		k.t.Fatal(err)
	}
}
