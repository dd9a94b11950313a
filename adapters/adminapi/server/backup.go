package server

import (
	"context"
	"io"

	"cyphers.example/scout/adapters/adminapi/wire"
)

func (s Services) backupRoutes(t *table) {
	download(t, wire.TakeBackup, func(ctx context.Context, who caller, _ wire.None, w io.Writer) error {
		return s.Backups.Write(ctx, who.Origin, w)
	})
	call(t, wire.BackupStored, func(ctx context.Context, who caller, in wire.BackupKeys) (wire.None, error) {
		return wire.None{}, s.Backups.Stored(ctx, who.Origin, in.Keys)
	})
}
