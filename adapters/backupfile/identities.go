package backupfile

import (
	"bytes"
	"errors"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"
	"golang.org/x/crypto/ssh"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// Identities are the private keys that may decrypt a backup.
type Identities []age.Identity

const (
	identityForms  = "name a file that age-keygen wrote, or an SSH private key of type ed25519 or rsa"
	decryptWithAge = "let age decrypt: age -d -i IDENTITY BACKUP | scout-hub restore -"
)

// ReadIdentities reads files of age keys, and SSH private keys. Its errors never quote a key.
func ReadIdentities(paths []string, read ReadFile) (Identities, error) {
	var all Identities
	for _, path := range paths {
		if looksPrivate(path) {
			return nil, fault.Usage.Errorf("--identity takes a file, and was given a private key").
				Hint("name the key's file, or give - and send the key to standard input")
		}
		content, err := read.keyFile(path)
		if err != nil {
			return nil, fault.Usage.Errorf("cannot read the file that --identity names: %w", err).Hint("check the path and who may read it")
		}
		identities, err := parseIdentityFile(path, text.Decode(content))
		if err != nil {
			return nil, err
		}
		all = append(all, identities...)
	}
	return all, nil
}

func parseIdentityFile(path string, content []byte) (all Identities, err error) {
	if _, encrypted := detectAge(bytes.NewReader(content)); encrypted {
		return nil, needsPassphrase(path)
	}
	if pem := bytes.TrimSpace(content); bytes.HasPrefix(pem, []byte("-----BEGIN")) {
		return parseSSHIdentity(path, pem)
	}
	for number, line := range keyLines(string(content)) {
		identities, err := age.ParseIdentities(strings.NewReader(line))
		switch {
		case err == nil:
			all = append(all, identities...)
		case strings.HasPrefix(line, "AGE-PLUGIN-"):
			return nil, fault.Usage.Errorf("the identity in %s needs an age plugin, which scout-hub does not run", path).Hint(decryptWithAge)
		case looksPublic(line):
			return nil, fault.Usage.Errorf("line %d of %s is a public key, and --identity needs the private one", number, path).Hint(identityForms)
		default:
			return nil, fault.Usage.Errorf("line %d of %s is not a private key of age", number, path).Hint(identityForms)
		}
	}
	if len(all) == 0 {
		return nil, fault.Usage.Errorf("the identity file %s holds no key", path).Hint(identityForms)
	}
	return all, nil
}

func parseSSHIdentity(path string, pem []byte) (Identities, error) {
	identity, err := agessh.ParseIdentity(pem)
	if _, locked := errors.AsType[*ssh.PassphraseMissingError](err); locked {
		return nil, needsPassphrase(path)
	} else if err != nil {
		return nil, fault.Usage.Errorf("%s is not an SSH private key that age can use", path).Hint(identityForms)
	}
	return Identities{identity}, nil
}

func needsPassphrase(path string) error {
	return fault.Usage.Errorf("the identity in %s is protected by a passphrase, which scout-hub does not ask for", path).Hint(decryptWithAge)
}
