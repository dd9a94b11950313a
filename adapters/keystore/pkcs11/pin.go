//go:build cgo

package pkcs11

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"

	p11 "github.com/miekg/pkcs11"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// pin is a PIN file's content and modification time. Saving the file again allows another try.
type pin struct {
	secret string
	saved  int64
}

// attempt is one PIN at one token.
type attempt struct {
	label, serial string
	pin           pin
}

func readPIN(path string) (pin, error) {
	info, err := os.Stat(path)
	var content []byte
	if err == nil {
		content, err = os.ReadFile(path)
	}
	if err != nil {
		return pin{}, fault.KeyStore.Errorf("cannot read the PIN: %w", err).Hint("pin-source must name a file that this user can read")
	}
	// Trim only line ends, since a space may be part of a PIN.
	secret := strings.Trim(string(text.Decode(content)), "\r\n")
	if secret == "" || strings.ContainsAny(secret, "\r\n") {
		return pin{}, fault.KeyStore.Errorf("the PIN file %s is empty or has several lines", path).Hint("write the token's user PIN there, alone")
	}
	return pin{secret, info.ModTime().UnixNano()}, nil
}

// mayLogIn keeps a retry loop from locking the token.
func (m *module) mayLogIn(p location, try attempt, flags uint, s Store) error {
	switch {
	case flags&p11.CKF_USER_PIN_LOCKED != 0:
		return pinFault("%s has locked its PIN", p.name()).
			Hint("its security officer can set a new one: `pkcs11-tool --module %s --login --login-type so --init-pin`", text.ShellWord(p.module))
	case flags&p11.CKF_USER_PIN_FINAL_TRY != 0:
		return pinFault("%s has one try at its PIN left, which was not used", p.name()).
			Hint("log in once by hand with `pkcs11-tool --module %s --login --list-objects`, and check %s", text.ShellWord(p.module), p.pinFile)
	case m.rejected[try] || s.wasRejected(p, try):
		return errRejected(p)
	}
	return nil
}

func isPINError(err error) bool {
	code, _ := errors.AsType[p11.Error](err)
	return slices.Contains([]p11.Error{
		p11.CKR_PIN_INCORRECT, p11.CKR_PIN_INVALID, p11.CKR_PIN_LEN_RANGE, p11.CKR_PIN_EXPIRED, p11.CKR_PIN_LOCKED,
	}, code)
}

func errRejected(p location) error {
	return pinFault("%s rejected the PIN in %s", p.name(), p.pinFile).
		Hint("write the right PIN to that file; until it is saved or touched, the token is not asked again, even after a restart")
}

func pinFault(format string, args ...any) *fault.Error {
	return fault.KeyStore.Errorf(format, args...).Code(fault.PINRejected)
}

// rejectionFile names the file that records a rejected PIN across restarts. It holds only the PIN
// file's modification time, since even a hash would reveal a short PIN.
func (s Store) rejectionFile(p location, try attempt) (path, content string) {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", try.label, try.serial, p.pinFile))
	return filepath.Join(s.DataDir, fmt.Sprintf(".pin-rejected-%x", sum[:8])), fmt.Sprintln(try.pin.saved)
}

func (s Store) wasRejected(p location, try attempt) bool {
	if s.DataDir == "" {
		return false
	}
	path, content := s.rejectionFile(p, try)
	recorded, _ := os.ReadFile(path) // an unreadable record must not block a correct PIN
	return string(recorded) == content
}

func (s Store) recordRejection(p location, try attempt) {
	if s.DataDir == "" || s.ReadOnly {
		return
	}
	path, content := s.rejectionFile(p, try)
	if err := durable.WriteFile(path, []byte(content), 0o600); err != nil {
		slog.Warn("a restart will send the rejected PIN again", "error", err)
	}
}
