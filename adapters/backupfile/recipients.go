package backupfile

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"filippo.io/age"
	"filippo.io/age/agessh"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// Recipients are the public keys that a backup is encrypted for.
type Recipients []age.Recipient

const recipientForms = "give an age1… key, an ssh-ed25519 or ssh-rsa public key in quotes, or a file with one of those on each line"

// ReadRecipients takes values that are each a public key or the name of a file of them.
// Its errors never quote a key, which may be a private one.
func ReadRecipients(values []string, read ReadFile) (Recipients, error) {
	var all Recipients
	for i, value := range values {
		where := "--recipient"
		if len(values) > 1 {
			where = fmt.Sprintf("--recipient number %d", i+1)
		}
		recipients, err := readRecipient(where, strings.TrimSpace(value), read)
		if err != nil {
			return nil, err
		}
		all = append(all, recipients...)
	}
	if len(all) == 0 {
		return nil, nil
	}
	// Only encrypting shows whether the keys go together.
	if _, err := all.encrypt(io.Discard); err != nil {
		return nil, fault.Usage.Errorf("cannot encrypt for --recipient: %w", err).
			Hint("use keys as age-keygen or ssh-keygen made them, and either only age1pq1… keys or none")
	}
	return all, nil
}

func readRecipient(where, value string, read ReadFile) (Recipients, error) {
	recipient, notKey := parseRecipient(where, value)
	switch {
	case notKey == nil:
		return Recipients{recipient}, nil
	case value == "" || looksPrivate(value) || strings.Contains(value, "\n"):
		return nil, notKey
	}
	content, err := read.keyFile(value)
	switch {
	case err == nil:
		return parseRecipientsFile(value, content)
	case looksPublic(value):
		return nil, notKey
	}
	return nil, fault.Usage.Errorf("%s is neither a public key nor a file that can be read: %w", where, err).Hint(recipientForms)
}

// parseRecipientsFile skips no key, unlike age, since its owner would learn of that only at a restore.
func parseRecipientsFile(path string, content []byte) (all Recipients, err error) {
	for number, line := range keyLines(string(text.Decode(content))) {
		recipient, err := parseRecipient(fmt.Sprintf("line %d of %s", number, path), line)
		if err != nil {
			return nil, err
		}
		all = append(all, recipient)
	}
	if len(all) == 0 {
		return nil, fault.Usage.Errorf("the recipients file %s holds no key", path).Hint(recipientForms)
	}
	return all, nil
}

// parseRecipient drops the errors of age, which quote their input.
func parseRecipient(where, key string) (age.Recipient, error) {
	switch {
	case looksPrivate(key):
		return nil, fault.Usage.Errorf("%s is a private key", where).
			Hint("give its public key, which `age-keygen -y FILE` or `ssh-keygen -y -f FILE` prints, and keep the private one off the Hub")
	case strings.Contains(key, "\n"):
		// The SSH parser would take the first key and drop the others.
		return nil, fault.Usage.Errorf("%s has several lines", where).Hint("repeat --recipient for each key, or name a file of them")
	case looksSSH(key):
		if recipient, err := agessh.ParseRecipient(key); err == nil {
			return recipient, nil
		}
		return nil, fault.Usage.Errorf("%s is not an SSH key that age can use", where).
			Hint("give the whole line of an ssh-ed25519 key, or of an ssh-rsa key of at least 2048 bits")
	case strings.HasPrefix(key, "age1"):
		if recipients, err := age.ParseRecipients(strings.NewReader(key)); err == nil {
			return recipients[0], nil
		}
		return nil, fault.Usage.Errorf("%s is a mistyped age key, or one for a plugin", where).
			Hint("copy it again; for a plugin, let age encrypt: scout-hub backup - | age -r RECIPIENT -o FILE")
	}
	return nil, fault.Usage.Errorf("%s is not a public key", where).Hint(recipientForms)
}

// encrypt needs at least one recipient.
func (r Recipients) encrypt(out io.Writer) (io.WriteCloser, error) {
	marked := slices.Clone(r)
	marked[0] = markedRecipient{r[0]}
	return age.Encrypt(out, marked...)
}
