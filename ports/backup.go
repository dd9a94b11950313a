package ports

import (
	"context"
	"io"
)

// Backup moves all of the Hub's stored state in or out, as a stream that either kind of database can load.
type Backup interface {
	// Export writes the state as of one moment. It blocks no writer.
	Export(ctx context.Context, w io.Writer) error
	// Import loads an export into an empty database, whole or not at all, with every enrollment
	// and recovery token revoked and no Nodes. It commits only once r has returned io.EOF, so
	// a reader that fails instead, even after the last byte, aborts it with that error.
	Import(ctx context.Context, r io.Reader) error
}
