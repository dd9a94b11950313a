package swtpm

import (
	"os"
	"os/exec"
	"path/filepath"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

const tokenLabel, tokenPIN = "scout", "user-pin-4711"

// Token is a token of tpm2-pkcs11, the PKCS#11 module that keeps its keys under a TPM.
type Token struct {
	Store ports.KeyStore
	// Env is how a child process finds the TPM and the module's database.
	Env []string

	chip   *TPM
	module string
}

// Token makes one on this TPM.
func (m *TPM) Token() *Token {
	m.t.Helper()
	rig.Need(m.t, "pkcs11-tool")
	k := &Token{chip: m, module: rig.NeedFile(m.t, "/usr/lib/*/pkcs11/libtpm2_pkcs11.so"), Env: []string{
		"TPM2_PKCS11_TCTI=swtpm:path=" + m.Socket, "TPM2_PKCS11_STORE=" + m.dir, "TPM2_PKCS11_BACKEND=esysdb",
		"TSS2_FAPICONF=" + m.Path("no-fapi"), // or a build with FAPI would look for the machine's own TPM
	}}
	pinFile := filepath.Join(m.dir, "pin")
	rig.OK(m.t, os.WriteFile(pinFile, []byte(tokenPIN), 0o600))
	k.Store = ports.KeyStore("pkcs11:token=" + tokenLabel + "?module-path=" + k.module + "&pin-source=" + pinFile)
	k.run("--slot-index", "0", "--init-token", "--label", tokenLabel, "--so-pin", "officer-pin")
	k.run("--token-label", tokenLabel, "--login", "--login-type", "so", "--so-pin", "officer-pin", "--init-pin", "--pin", tokenPIN)
	return k
}

// PrivateKeys is pkcs11-tool's list of them.
func (k *Token) PrivateKeys() string {
	k.chip.t.Helper()
	return k.run("--token-label", tokenLabel, "--login", "--pin", tokenPIN, "--list-objects", "--type", "privkey")
}

// Flush unloads what a program that has ended left in the TPM, as the kernel's resource manager would.
func (k *Token) Flush() {
	k.chip.t.Helper()
	k.chip.run("tpm2_flushcontext", "--transient-object")
	k.chip.run("tpm2_flushcontext", "--loaded-session")
}

func (k *Token) run(args ...string) string {
	k.chip.t.Helper()
	command := exec.Command("pkcs11-tool", append([]string{"--module", k.module}, args...)...)
	command.Env = append(os.Environ(), k.Env...)
	out, err := command.CombinedOutput()
	if err != nil {
		k.chip.t.Fatalf("pkcs11-tool %q: %v\n%s", args, err, out)
	}
	k.Flush()
	return string(out)
}
