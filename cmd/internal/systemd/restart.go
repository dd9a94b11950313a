package systemd

import (
	"os"
	"slices"

	"cyphers.example/scout/domain/fault"
)

// Restartable gives the exit code for "unreachable" to a failure that can heal, such as an
// HSM that boots later than this host. Its own code is one after which the units do not
// restart, because a wrong PIN shares it. Outside a service, err is returned as it is.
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
