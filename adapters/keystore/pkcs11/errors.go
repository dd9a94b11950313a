//go:build cgo

package pkcs11

import (
	"errors"
	"slices"

	p11 "github.com/miekg/pkcs11"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// codes is a set of a module's return values.
type codes []p11.Error

func (c codes) has(err error) bool {
	code, ok := errors.AsType[p11.Error](err)
	return ok && slices.Contains(c, code)
}

var (
	// lost says that the device or the session has gone.
	lost = codes{
		p11.CKR_DEVICE_ERROR, p11.CKR_DEVICE_REMOVED, p11.CKR_TOKEN_NOT_PRESENT, p11.CKR_SLOT_ID_INVALID, p11.CKR_HOST_MEMORY,
		p11.CKR_SESSION_CLOSED, p11.CKR_SESSION_HANDLE_INVALID, p11.CKR_SESSION_COUNT, p11.CKR_CRYPTOKI_NOT_INITIALIZED,
		p11.CKR_OBJECT_HANDLE_INVALID, p11.CKR_KEY_HANDLE_INVALID, p11.CKR_FUNCTION_CANCELED, p11.CKR_OPERATION_ACTIVE,
	}
	// unexplained is what many modules say when their device or network is down, and some when they refuse.
	unexplained = codes{p11.CKR_GENERAL_ERROR, p11.CKR_FUNCTION_FAILED}
	// noLogin says that the token answers, and takes no login from an ordinary user.
	noLogin = codes{
		p11.CKR_USER_PIN_NOT_INITIALIZED, p11.CKR_USER_TYPE_INVALID, p11.CKR_TOKEN_WRITE_PROTECTED, p11.CKR_TOKEN_NOT_RECOGNIZED,
		p11.CKR_FUNCTION_NOT_SUPPORTED, p11.CKR_ARGUMENTS_BAD, p11.CKR_CANT_LOCK,
	}
)

// explainConnect gives a kind to a failure to log in. An unknown code counts as an outage, since the
// vendors of network HSMs each have their own for one.
func (p location) explainConnect(err error) error {
	switch {
	case fault.KindOf(err) != fault.Internal:
		return err
	case noLogin.has(err):
		return fault.KeyStore.Errorf("%s refuses a user's session: %w", p.name(), err).
			Hint("it needs a user PIN and must be writable; try `pkcs11-tool --module %s --login --list-objects`", text.ShellWord(p.module))
	}
	return p.unavailable(err)
}

// explain gives a kind to an operation's failure. The token has just taken a login, so an unknown code counts as a refusal.
func (p location) explain(err error) error {
	switch {
	case err == nil || fault.KindOf(err) != fault.Internal:
		return err
	case lost.has(err) || unexplained.has(err):
		return p.unavailable(err)
	}
	return fault.KeyStore.Errorf("%s refuses: %w", p.name(), err).
		Hint("waiting will not help; check the key's attributes and what this user may do, with the vendor's tools")
}

func (p location) unavailable(err error) error {
	return fault.KeyStore.Errorf("%s failed: %w", p.name(), err).Code(fault.DeviceUnavailable).
		Hint("check the device and its vendor's configuration; it is used again as soon as it works")
}
