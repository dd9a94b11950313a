// Package swtpm gives a test a TPM of its own: swtpm on a Unix socket, with endorsement
// certificates from a manufacturer made for the test.
package swtpm

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// TPM is a running swtpm. It is killed when the test ends.
type TPM struct {
	// Socket is the device's path.
	Socket string
	// Maker issued its endorsement certificates, if it has any.
	Maker *Maker

	t       testing.TB
	dir     string
	process *exec.Cmd
}

// Start runs a TPM with RSA and P-384 endorsement certificates from a new manufacturer.
func Start(t testing.TB) *TPM {
	t.Helper()
	return NewMaker(t).Start()
}

// StartBlank runs a TPM with no endorsement certificate, which is quicker.
func StartBlank(t testing.TB) *TPM {
	t.Helper()
	tpm := newTPM(t)
	tpm.Restart()
	return tpm
}

func newTPM(t testing.TB) *TPM {
	t.Helper()
	rig.Need(t, "swtpm", "tpm2_getcap")
	dir := rig.ShortTempDir(t)
	tpm := &TPM{Socket: filepath.Join(dir, "tpm"), t: t, dir: dir}
	t.Cleanup(tpm.Kill)
	return tpm
}

// Store returns the key-store string, with options such as "mode=sealed" or "pcrs=7".
func (m *TPM) Store(options ...string) ports.KeyStore { return storeAt(m.Socket, options) }

func storeAt(socket string, options []string) ports.KeyStore {
	return ports.KeyStore(strings.Join(append([]string{"tpm:?device=" + socket}, options...), "&"))
}

// Restart boots the TPM, which resets its PCRs. One that is running is shut down first.
func (m *TPM) Restart() {
	m.t.Helper()
	m.Stop()
	process := exec.Command("swtpm", "socket", "--tpm2", "--tpmstate", "dir="+m.dir,
		"--server", "type=unixio,path="+m.Socket, "--ctrl", "type=unixio,path="+m.Socket+".ctrl",
		"--flags", "not-need-init,startup-clear")
	process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := process.Start(); err != nil {
		m.t.Fatal(err)
	}
	m.process = process
	for _, socket := range []string{m.Socket, m.Socket + ".ctrl"} {
		rig.Eventually(m.t, "swtpm to listen", func() bool {
			conn, err := net.Dial("unix", socket)
			return err == nil && conn.Close() == nil
		})
	}
}

// Stop shuts the TPM down in good order.
func (m *TPM) Stop() {
	m.t.Helper()
	if m.process != nil {
		m.Tool("tpm2_shutdown", "--clear")
	}
	m.Kill()
}

// Kill cuts the TPM's power.
func (m *TPM) Kill() {
	if m.process != nil {
		_ = m.process.Process.Kill()
		_ = m.process.Wait()
		m.process = nil
		_ = os.Remove(m.Socket)
		_ = os.Remove(m.Socket + ".ctrl")
	}
}

// Hang freezes the TPM until resume is called.
func (m *TPM) Hang() (resume func()) {
	m.t.Helper()
	process := m.process.Process
	if err := process.Signal(syscall.SIGSTOP); err != nil {
		m.t.Fatal(err)
	}
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(process.Pid, &status, syscall.WUNTRACED, nil); err != nil {
		m.t.Fatal(err)
	}
	return func() { _ = process.Signal(syscall.SIGCONT) }
}
