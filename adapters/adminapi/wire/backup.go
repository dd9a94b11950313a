package wire

import "cyphers.example/scout/domain/pki"

// The routes for backups. Taking one is a POST since it is audited, and hands out keys.
var (
	TakeBackup = Download[None](post("/v1/backup"))
	// BackupStored says that the backup is checked and on disk.
	BackupStored = Call[BackupKeys, None](post("/v1/backup/stored"))
)

// BackupKeys are the keys that a backup holds.
type BackupKeys struct {
	Keys []pki.Fingerprint `json:"keys"`
}
