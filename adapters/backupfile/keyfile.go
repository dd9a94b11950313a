package backupfile

import (
	"errors"
	"io/fs"
	"iter"
	"strings"
)

const maxKeyFile = 1 << 20

// ReadFile reads at most limit bytes of a file that the user named.
type ReadFile func(path string, limit int64) ([]byte, error)

// keyFile leaves the path out of its errors, since it may be a private key that was given in place of one.
func (read ReadFile) keyFile(path string) ([]byte, error) {
	content, err := read(path, maxKeyFile+1)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, failed.Err
	}
	if len(content) > maxKeyFile {
		return nil, errors.New("it is too long for a file of keys")
	}
	return content, err
}

// keyLines yields the lines that are neither empty nor comments, with their numbers.
func keyLines(content string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		for i, line := range strings.Split(content, "\n") {
			if line = strings.TrimSpace(line); line != "" && line[0] != '#' && !yield(i+1, line) {
				return
			}
		}
	}
}

func looksPrivate(key string) bool {
	key = strings.ToUpper(key)
	return strings.Contains(key, "AGE-SECRET-KEY-1") || strings.Contains(key, "AGE-SECRET-KEY-PQ-1") ||
		strings.HasPrefix(key, "AGE-PLUGIN-") && !strings.ContainsAny(key, "./") || strings.Contains(key, "PRIVATE KEY-----")
}

func looksPublic(key string) bool {
	return strings.HasPrefix(key, "age1") || looksSSH(key)
}

func looksSSH(key string) bool {
	// The type's length comes first in every SSH public key, and is AAAA in base64.
	return strings.Contains(key, " AAAA")
}
