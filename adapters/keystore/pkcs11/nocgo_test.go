//go:build !cgo

package pkcs11

import (
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
)

func TestABuildWithoutCgoExplainsItself(t *testing.T) {
	_, err := Store{}.Create(t.Context(), "pkcs11:token=a?module-path=/none/m.so&pin-source=/none/pin", "a")
	if fault.KindOf(err) != fault.KeyStore || !strings.Contains(err.Error(), "without cgo") {
		t.Errorf("got %v", err)
	}
}
