package systemd

import (
	"errors"
	"fmt"
	"testing"

	"cyphers.example/scout/domain/fault"
)

func TestOnlyAServicesFailureThatCanHealBecomesUnreachable(t *testing.T) {
	unavailable := fault.KeyStore.Errorf("unavailable").Code(fault.DeviceUnavailable)
	pin := fault.KeyStore.Errorf("PIN").Code(fault.PINRejected)
	t.Setenv("NOTIFY_SOCKET", "")
	if kind := fault.KindOf(Restartable(unavailable)); kind != fault.KeyStore {
		t.Errorf("outside a service, the exit code is %d", kind)
	}
	t.Setenv("NOTIFY_SOCKET", "notify")
	for err, want := range map[error]fault.Kind{
		nil:                               0,
		fmt.Errorf("CA: %w", unavailable): fault.Unreachable,
		fault.Trust.Errorf("clock").Code(fault.NotCurrent):    fault.Unreachable,
		fault.KeyStore.Errorf("no P-384"):                     fault.KeyStore,
		fmt.Errorf("keys: %w", errors.Join(unavailable, pin)): fault.KeyStore,
	} {
		if kind := fault.KindOf(Restartable(err)); kind != want {
			t.Errorf("%v: the exit code is %d, want %d", err, kind, want)
		}
	}
}
