package backupfile

import (
	"io"

	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
)

// Stream passes on the backup that write produces, encrypted if there are recipients, and verifies it on the way.
// After an error, out may have received a part.
func Stream(out io.Writer, recipients Recipients, write func(io.Writer) error) (setup.Manifest, error) {
	return writeVerified(explainedWriter{out, func(err error) error {
		return fault.LocalState.Errorf("cannot write the backup: %w", err).Hint("check where standard output leads")
	}}, recipients, write)
}

func writeVerified(out io.Writer, recipients Recipients, write func(io.Writer) error) (setup.Manifest, error) {
	if len(recipients) == 0 {
		return copyVerified(out, write)
	}
	encrypted, err := recipients.encrypt(out)
	if err != nil {
		return setup.Manifest{}, err
	}
	manifest, err := copyVerified(encrypted, write)
	if err != nil {
		// Close would write the last chunk, and age would then accept a part as the whole.
		return setup.Manifest{}, err
	}
	return manifest, encrypted.Close()
}

// copyVerified checks the plain backup in memory as it passes, so that it never has to be stored.
func copyVerified(out io.Writer, write func(io.Writer) error) (setup.Manifest, error) {
	r, w := io.Pipe()
	var manifest setup.Manifest
	verified := make(chan error, 1)
	go func() {
		archive, err := setup.OpenArchive(r)
		if err == nil {
			manifest, err = archive.Manifest, archive.Verify()
		}
		if err != nil {
			err = fault.KindOf(err).Errorf("%w", err).Hint("no backup was made; try again")
		}
		r.CloseWithError(err)
		verified <- err
	}()
	err := write(io.MultiWriter(w, out))
	w.CloseWithError(err)
	if damage := <-verified; err == nil {
		err = damage
	}
	return manifest, err
}

// explainedWriter marks the destination's errors, to tell them from those of the source.
type explainedWriter struct {
	to      io.Writer
	explain func(error) error
}

func (e explainedWriter) Write(p []byte) (int, error) {
	n, err := e.to.Write(p)
	if err != nil {
		err = e.explain(err)
	}
	return n, err
}
