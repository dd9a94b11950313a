package wire

import (
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/pki"
)

// The routes for backups. Taking one is a POST since it is audited, and hands out keys.
var (
	TakeBackup = Download[None](post("/v1/backup", auth.Administer))
	// BackupStored says that the backup is checked and on disk.
	BackupStored = Call[BackupKeys, None](post("/v1/backup/stored", auth.Administer))
)

// BackupKeys are the keys that a backup holds.
type BackupKeys struct {
	Keys []pki.Fingerprint `json:"keys"`
}
