package tpm

import (
	"strings"

	keyfile "github.com/foxboron/go-tpm-keyfiles"
	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

// storeLine starts the line above the PEM block that holds the key-store string. The
// format has fields for a description and a policy, but tpm2-tools refuses a file with either.
const storeLine = "Key-Store:"

// blob is a key file: an object that only one TPM can load, and how to reach that TPM.
type blob struct {
	config
	*keyfile.TPMKey
}

func (b blob) encode() ports.KeyRef {
	return append([]byte(storeLine+" "+string(b.store())+"\n"), b.Bytes()...)
}

// decode reads a key file. One from another program has no store line, and means the default device.
func decode(ref ports.KeyRef) (blob, error) {
	store := "tpm"
	var plain strings.Builder
	for line := range strings.Lines(string(text.Decode(ref))) {
		line = strings.TrimSpace(line)
		if value, ok := strings.CutPrefix(line, storeLine); ok {
			store = strings.TrimSpace(value)
		} else if plain.Len() > 0 || strings.HasPrefix(line, "-----BEGIN TSS2") {
			plain.WriteString(line + "\n")
		}
	}
	c, err := parseConfig(ports.KeyStore(store))
	if err != nil {
		return blob{}, damaged(err)
	}
	key, err := keyfile.Decode([]byte(plain.String()))
	if err != nil {
		return blob{}, damaged(err)
	}
	public, err := key.Pubkey.Contents()
	if err != nil {
		return blob{}, damaged(err)
	}
	c.mode = Native
	if public.Type == tpm2.TPMAlgKeyedHash {
		c.mode = Sealed
	} else if _, err := tpm2.Pub(*public); err != nil {
		return blob{}, damaged(err)
	}
	switch {
	case !key.EmptyAuth || len(key.Secret.Buffer) > 0:
		// Trying an empty password would count towards the TPM's lockout.
		return blob{}, fault.LocalState.Errorf("the TPM key needs a password or an import step").
			Hint("give a loadable key that has no password")
	case !public.ObjectAttributes.UserWithAuth && len(c.pcrs) == 0:
		return blob{}, fault.LocalState.Errorf("the TPM key has a policy, and its file names no PCRs").
			Hint("put back its first line, such as %s tpm:?pcrs=7", storeLine)
	}
	return blob{c, key}, nil
}

func damaged(err error) error {
	return fault.LocalState.Errorf("the TPM key file is damaged: %w", err).Hint("restore the file from a backup")
}
