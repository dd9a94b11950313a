package backupfile

import (
	"bufio"
	"bytes"
	"errors"
	"io"

	"filippo.io/age"
	"filippo.io/age/armor"

	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
)

// Open begins to read a backup, which must be encrypted if there are identities, and plain if there are none.
// It decrypts in memory as the archive is read.
func Open(r io.Reader, identities Identities) (*setup.Archive, error) {
	r, encrypted := detectAge(r)
	if !encrypted {
		archive, err := setup.OpenArchive(r)
		if err == nil && len(identities) > 0 {
			return nil, fault.LocalState.Errorf("the backup is not encrypted, so --identity says nothing about it").
				Hint("if you expected a plain backup and trust this one, leave out --identity")
		}
		return archive, err
	}
	if len(identities) == 0 {
		return nil, fault.LocalState.Errorf("the backup is encrypted with age").
			Hint("give --identity FILE, with the private key of one of its recipients; for a passphrase or a plugin, " + decryptWithAge)
	}
	plain, err := age.Decrypt(r, identities...)
	if _, wrong := errors.AsType[*age.NoIdentityMatchError](err); wrong {
		return nil, fault.LocalState.Errorf("the backup is not encrypted for any key in --identity").
			Hint("give the private key of one of its recipients; for a passphrase or a plugin, " + decryptWithAge)
	} else if err != nil {
		return nil, fault.LocalState.Errorf("the backup is cut short or damaged: %w", err).
			Hint("copy it again from where it is kept, or use another backup")
	}
	return setup.OpenArchive(plain)
}

// detectAge reports whether r is an age file. The reader it returns yields all of r, without any armor.
func detectAge(r io.Reader) (io.Reader, bool) {
	const leadingSpace = 1024 // as much as package armor skips
	buffered := bufio.NewReader(r)
	start, _ := buffered.Peek(leadingSpace + len(armor.Header)) // the next read meets the error again
	if bytes.HasPrefix(bytes.TrimSpace(start), []byte(armor.Header)) {
		return armor.NewReader(buffered), true
	}
	return buffered, bytes.HasPrefix(start, []byte("age-encryption.org/"))
}
