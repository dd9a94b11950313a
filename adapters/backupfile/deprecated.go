package backupfile

import (
	"io"

	"cyphers.example/scout/app/setup"
)

// Save is SaveFor without recipients.
//
// Deprecated: Use [SaveFor].
func Save(path string, write func(io.Writer) error) (setup.Manifest, error) {
	return SaveFor(path, nil, write)
}
