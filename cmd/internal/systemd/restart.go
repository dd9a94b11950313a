package systemd

import (
	"os"
	"slices"

	"cyphers.example/scout/domain/fault"
)

// Restartable makes systemd retry a failure that can heal, such as an HSM that boots late, by giving
// it the exit code for "unreachable". The units do not restart on a key store's own code, which a
// wrong PIN shares. Outside a service, err is unchanged.
func Restartable(err error) error {
	if os.Getenv("NOTIFY_SOCKET") == "" || has(err, fault.PINRejected) || !has(err, fault.DeviceUnavailable) && !has(err, fault.NotCurrent) {
		return err
	}
	return fault.Unreachable.Errorf("%w", err)
}

// has looks at every cause, since a Hub reports on all its keys at once.
func has(err error, code fault.Code) bool {
	switch wrapper := err.(type) { //nolint:errorlint // this is the walk
	case interface{ Unwrap() []error }:
		return slices.ContainsFunc(wrapper.Unwrap(), func(cause error) bool { return has(cause, code) })
	case interface{ Unwrap() error }:
		return fault.CodeOf(err) == code || has(wrapper.Unwrap(), code)
	}
	return false
}
