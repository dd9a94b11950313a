// Package export holds the rules for handing a host's identity to other programs.
package export

import (
	"cmp"
	"context"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// Exporter keeps an export directory in step with the identity. Without a Dir it does nothing.
type Exporter struct {
	Dir  ports.ExportDir
	Keys ports.Keys
	// Seals reports whether only Scout can use a store's keys.
	Seals func(ports.KeyStore) bool
}

// CheckStore refuses a store whose keys cannot be exported.
func (e Exporter) CheckStore(store ports.KeyStore) error {
	if e.Dir != nil && e.Seals(store) {
		return fault.Usage.Errorf("a sealed key cannot be exported: no other program could use it").
			Hint("drop --export-dir, or keep the key in another store: tpm, a pkcs11: URI or file")
	}
	return nil
}

// CheckEnrollment finds bad settings before a token is spent. The new key goes to store, or else
// beside the old one. For an enrolled host the same faults are warnings, so that it still rotates.
func (e Exporter) CheckEnrollment(store ports.KeyStore, old ports.KeyRef) error {
	if e.Dir == nil {
		return nil
	}
	return cmp.Or(e.CheckStore(cmp.Or(store, e.storeOf(old))), e.Dir.Check())
}

// Install exports an identity and runs the reload command. The keeper calls it, and keeps the old
// key until it succeeds.
func (e Exporter) Install(ctx context.Context, id ports.HostIdentity) error {
	return e.ifExported(id, func() error { return e.Dir.Install(ctx, id) })
}

// WriteCurrent has the files in place before Scout reports that it is ready. It leaves any error
// and the reload command to Install, since that command may wait for a service that waits for Scout.
func (e Exporter) WriteCurrent(source ports.IdentitySource) {
	id, _ := source.Identity()
	_ = e.ifExported(id, func() error { return e.Dir.Write(id) })
}

// Verify fails unless Install has nothing left to do.
func (e Exporter) Verify(id ports.HostIdentity) error {
	return e.ifExported(id, func() error { return e.Dir.Verify(id) })
}

func (e Exporter) ifExported(id ports.HostIdentity, work func() error) error {
	if e.Dir == nil || id.Cert == nil {
		return nil
	}
	if err := e.CheckStore(e.storeOf(id.Key)); err != nil {
		return err
	}
	return work()
}

func (e Exporter) storeOf(key ports.KeyRef) ports.KeyStore {
	location, _ := e.Keys.Locate(key) // a damaged key is reported elsewhere
	return location.Store
}
