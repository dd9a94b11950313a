package tpm_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// A terminal of the test's own stands in for a disk, on which a command would overwrite the first bytes.
func TestADeviceThatIsNoTPMIsSentNothing(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	rig.OK(t, err)
	defer terminal.Close()
	rig.OK(t, unix.IoctlSetPointerInt(int(terminal.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPTN)
	rig.OK(t, err)
	link := filepath.Join(t.TempDir(), "tpmrm0")
	rig.OK(t, os.Symlink(fmt.Sprint("/dev/pts/", number), link))

	_, err = tpm.Store{Timeout: 5 * time.Second}.Create(t.Context(), ports.KeyStore("tpm:?device="+link), "")
	refused(t, err, "not a TPM's device", "TPM 2.0 device")
	if waiting, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCINQ); err != nil || waiting > 0 {
		t.Errorf("it was sent %d bytes: %v", waiting, err)
	}
}
