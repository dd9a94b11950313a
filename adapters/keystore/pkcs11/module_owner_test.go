//go:build cgo

package pkcs11_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/softhsm"
)

func TestRootLoadsNoModuleThatTheDirectorysOwnerCouldHaveWritten(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can make another user's directory")
	}
	token, data := softhsm.InProcess(t), t.TempDir()
	rig.OK(t, os.Chown(data, 4711, 4711))
	library, err := os.ReadFile(softhsm.Module)
	rig.OK(t, err)
	for name, loosen := range map[string]func(module string) error{
		"their file":      func(module string) error { return os.Chown(module, 4711, 4711) },
		"their folder":    func(module string) error { return os.Chown(filepath.Dir(module), 4711, 4711) },
		"a group's file":  func(module string) error { return os.Chmod(module, 0o775) },
		"anyone's folder": func(module string) error { return os.Chmod(filepath.Dir(module), 0o777) },
	} {
		t.Run(name, func(t *testing.T) {
			module := filepath.Join(t.TempDir(), "copy.so")
			rig.OK(t, os.WriteFile(module, library, 0o755))
			rig.OK(t, loosen(module))
			store := ports.KeyStore(strings.Replace(string(token.Store()), softhsm.Module, module, 1))
			_, err := keystore.For(data).List(t.Context(), store, "ours")
			refused(t, err, "another user can change", "")
			if loaded, _ := os.ReadFile("/proc/self/maps"); strings.Contains(string(loaded), module) {
				t.Error("it was loaded")
			}
		})
	}
	_, err = keystore.For(data).Create(t.Context(), token.Store(), "ours")
	rig.OK(t, err)
}
