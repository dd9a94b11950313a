//go:build cgo

package pkcs11

import (
	"io/fs"
	"os"
	"path/filepath"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
)

// checkModuleOwner keeps a service's user from running code as root. That user writes the key
// files, which name the module that a command under sudo loads.
func checkModuleOwner(module, dataDir string) error {
	dir, err := os.Stat(dataDir)
	if os.Geteuid() != 0 || os.IsNotExist(err) || err == nil && durable.Owner(dir) == 0 {
		return nil
	}
	for path := module; path != "/"; path = filepath.Dir(path) {
		if info, err := os.Lstat(path); err != nil || !onlyRootWrites(info) {
			return fault.KeyStore.Errorf("root does not load the PKCS#11 module %s: another user can change %s", module, path).
				Hint("run this as the owner of %s (`sudo -u USER`), or make that path root's alone", dataDir)
		}
	}
	return nil
}

// onlyRootWrites accepts a sticky directory too, since nobody else can replace root's files in it.
func onlyRootWrites(info fs.FileInfo) bool {
	return durable.Owner(info) == 0 && (info.Mode().Perm()&0o022 == 0 || info.IsDir() && info.Mode()&fs.ModeSticky != 0)
}
