package account

import "unicode/utf8"

const minClusterSecret = 32

// CheckClusterSecret refuses a secret so short that it could be guessed.
func CheckClusterSecret(secret string) error {
	if length := utf8.RuneCountInString(secret); length < minClusterSecret {
		return malformed("a cluster needs a secret of at least %d characters, and this one has %d", minClusterSecret, length).
			Hint("make one with `openssl rand -hex 32`, and give it to every Hub with --cluster-secret-file")
	}
	return nil
}
