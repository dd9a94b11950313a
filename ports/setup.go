package ports

import (
	"context"
	"io"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
)

// Attempt is the note of a bootstrap or restore that has begun. It has succeeded if the
// database's deployment has these pins.
type Attempt struct {
	Pins policy.Pins `json:"pins"`
	// The admin user, if any, is added once it has succeeded.
	Admin     account.Name `json:"admin,omitempty"`
	AdminHash account.Hash `json:"admin_hash,omitempty"`
}

// SetupFiles are what a setup leaves in the data directory besides the key ring. Any may be empty.
type SetupFiles struct {
	Hosts         []string
	Database      string
	ClusterSecret string
	RootKey       []byte
}

// HubDir is the data directory as setup sees it. Each change is durable when it returns.
type HubDir interface {
	Path() string
	RootKeyPath() string
	// IsSetUp reports whether Finish was ever called.
	IsSetUp() (bool, error)
	// Begin notes an attempt and then writes its files, in place of those of an unfinished one.
	Begin(attempt Attempt, files SetupFiles) error
	// Attempt fails with ErrNotFound.
	Attempt() (Attempt, error)
	// Abandon removes an unfinished attempt and its files, if there is one.
	Abandon() error
	// Finish writes the marker and drops the note.
	Finish() error
}

// SetupRing is a KeyRing from which a failed bootstrap can remove its keys.
type SetupRing interface {
	KeyRing
	Remove(key pki.Fingerprint) error
}

// Backup moves all of the Hub's stored state in or out, as a stream that either kind of database can load.
type Backup interface {
	// Export writes the state as of one moment. It blocks no writer.
	Export(ctx context.Context, w io.Writer) error
	// Import loads an export into an empty database, whole or not at all, with every enrollment
	// and recovery token revoked and no Nodes. It commits only once r has returned io.EOF, so
	// a reader that fails instead, even after the last byte, aborts it with that error.
	Import(ctx context.Context, r io.Reader) error
}
