package swtpm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// Command prepares one of tpm2-tools to run on this TPM, in the folder that Path names.
func (m *TPM) Command(tool string, args ...string) *exec.Cmd {
	command := exec.Command(tool, args...)
	command.Dir = m.dir
	command.Env = append(os.Environ(), "TPM2TOOLS_TCTI=swtpm:path="+m.Socket)
	return command
}

// Path names a scratch file that the tools can reach by its bare name.
func (m *TPM) Path(name string) string { return filepath.Join(m.dir, name) }

// Tool runs one of tpm2-tools and returns what it prints. It then flushes the objects
// that the tool left loaded, as a resource manager would.
func (m *TPM) Tool(tool string, args ...string) string {
	m.t.Helper()
	out := m.run(tool, args...)
	m.run("tpm2_flushcontext", "--transient-object")
	return out
}

func (m *TPM) run(tool string, args ...string) string {
	m.t.Helper()
	var complaints strings.Builder
	command := m.Command(tool, args...)
	command.Stderr = &complaints
	out, err := command.Output()
	if err != nil {
		m.t.Fatalf("%s %q: %v\n%s", tool, args, err, &complaints)
	}
	return string(out)
}

// Handles counts the objects and sessions that the TPM holds for its clients.
func (m *TPM) Handles() (count int) {
	m.t.Helper()
	for _, sort := range []string{"transient", "loaded-session", "saved-session"} {
		count += strings.Count(m.run("tpm2_getcap", "handles-"+sort), "0x")
	}
	return count
}

// Clear wipes the owner's keys and password, as the firmware's menu would.
func (m *TPM) Clear() {
	m.t.Helper()
	m.run("tpm2_clear", "-c", "p")
}

// ExtendPCR changes a PCR until the next Restart.
func (m *TPM) ExtendPCR(pcr int) {
	m.t.Helper()
	m.run("tpm2_pcrextend", strconv.Itoa(pcr)+":sha256="+strings.Repeat("5c", 32))
}

// WriteNV stores content as a manufacturer does.
func (m *TPM) WriteNV(index string, content []byte) {
	m.t.Helper()
	if err := os.WriteFile(m.Path("nv"), content, 0o600); err != nil {
		m.t.Fatal(err)
	}
	m.run("tpm2_nvdefine", index, "-C", "p", "-s", strconv.Itoa(len(content)), "-a", "ppwrite|ppread|authread|no_da|platformcreate")
	m.run("tpm2_nvwrite", index, "-C", "p", "-i", "nv")
}

// OwnerPassword is what SetOwnerPassword sets.
const OwnerPassword = "owner-password"

// SetOwnerPassword keeps others from making primary keys.
func (m *TPM) SetOwnerPassword() {
	m.t.Helper()
	m.run("tpm2_changeauth", "-c", "o", OwnerPassword)
}

// PersistParent stores the standard parent key at 0x81000001, after SetOwnerPassword.
func (m *TPM) PersistParent() {
	m.t.Helper()
	m.Tool("tpm2_createprimary", "-C", "o", "-P", OwnerPassword, "-G", "ecc256", "-c", "parent.ctx",
		"-a", "fixedtpm|fixedparent|sensitivedataorigin|userwithauth|noda|restricted|decrypt")
	m.Tool("tpm2_evictcontrol", "-C", "o", "-P", OwnerPassword, "-c", "parent.ctx", "0x81000001")
}
