package systemd

import (
	"errors"
	"fmt"
	"testing"

	"cyphers.example/scout/domain/fault"
)

func TestOnlyAServicesFailureThatCanHealBecomesUnreachable(t *testing.T) {
	away := fault.KeyStore.Errorf("away").Code(fault.DeviceUnavailable)
	pin := fault.KeyStore.Errorf("PIN").Code(fault.PINRejected)
	t.Setenv("NOTIFY_SOCKET", "")
	if kind := fault.KindOf(Restartable(away)); kind != fault.KeyStore {
		t.Errorf("outside a service, the exit code is %d", kind)
	}
	t.Setenv("NOTIFY_SOCKET", "notify")
	for err, want := range map[error]fault.Kind{
		nil:                        0,
		fmt.Errorf("CA: %w", away): fault.Unreachable,
		fault.Trust.Errorf("clock").Code(fault.NotCurrent): fault.Unreachable,
		fault.KeyStore.Errorf("no P-384"):                  fault.KeyStore,
		fmt.Errorf("keys: %w", errors.Join(away, pin)):     fault.KeyStore,
	} {
		if kind := fault.KindOf(Restartable(err)); kind != want {
			t.Errorf("%v: the exit code is %d, want %d", err, kind, want)
		}
	}
}
