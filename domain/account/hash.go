package account

import (
	"crypto/rand"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"log/slog"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/crypto/argon2"
	"golang.org/x/text/unicode/norm"
)

const (
	maxPassword = 1024

	// These limit the cost of a supplied hash, since any stranger can make the Hub compute it.
	maxMemoryKiB = 64 << 10
	maxPasses    = 10
	maxLanes     = 16
)

// Hash is an argon2id hash of a password, in the usual $argon2id$… form.
type Hash string

// LogValue keeps a hash out of logs.
func (Hash) LogValue() slog.Value { return slog.StringValue("[secret]") }

type argon struct {
	memoryKiB, passes uint32
	lanes             uint8
	salt, sum         []byte
}

// blank has the cost that OWASP recommends, which our hashes use. It matches no password.
func blank() argon {
	return argon{memoryKiB: 19 << 10, passes: 2, lanes: 1, salt: make([]byte, 16), sum: make([]byte, 32)}
}

func (a argon) derive(password string) []byte {
	// Keyboards differ in how they compose an accent.
	return argon2.IDKey(norm.NFC.Bytes([]byte(password)), a.salt, a.passes, a.memoryKiB, a.lanes, uint32(len(a.sum)))
}

func (a argon) encode() Hash {
	return Hash(fmt.Sprintf("$argon2id$v=19$m=%d,t=%d,p=%d$%s$%s", a.memoryKiB, a.passes, a.lanes,
		base64.RawStdEncoding.EncodeToString(a.salt), base64.RawStdEncoding.EncodeToString(a.sum)))
}

// CheckPassword refuses a new password that could not be typed at a prompt or read from a file.
func CheckPassword(password string) error {
	switch {
	case password == "" || len(password) > maxPassword:
		return malformed("a password has from 1 to %d bytes", maxPassword).Hint("choose another")
	case !plain(password):
		return malformed("the password holds a line break or another control character").Hint("give it as UTF-8 text on one line")
	case password != strings.TrimSpace(password):
		return malformed("the password starts or ends with a space").Hint("remove it: prompts and files drop such spaces")
	}
	return nil
}

// MinAdvisedPassword is the length in characters below which a password earns a warning.
const MinAdvisedPassword = 12

// HashPassword checks a new password, and hashes it with a fresh salt.
func HashPassword(password string) (Hash, error) {
	if err := CheckPassword(password); err != nil {
		return "", err
	}
	a := blank()
	_, _ = rand.Read(a.salt) // never fails
	a.sum = a.derive(password)
	return a.encode(), nil
}

var hashForm = regexp.MustCompile(`^\$argon2id\$v=19\$m=([1-9]\d{0,8}),t=([1-9]\d{0,8}),p=([1-9]\d{0,8})\$([A-Za-z0-9+/]{11,86})\$([A-Za-z0-9+/]{22,86})$`)

// ParseHash checks a hash that another tool made.
func ParseHash(typed string) (Hash, error) {
	hash := Hash(strings.TrimSpace(typed))
	if _, err := hash.decode(); err != nil {
		return "", err
	}
	return hash, nil
}

func (h Hash) decode() (argon, error) {
	notAHash := malformed("the password hash is not an argon2id hash").Hint("the form is $argon2id$v=19$m=19456,t=2,p=1$SALT$HASH")
	parts := hashForm.FindStringSubmatch(string(h))
	if parts == nil {
		return argon{}, notAHash
	}
	salt, badSalt := base64.RawStdEncoding.DecodeString(parts[4])
	sum, badSum := base64.RawStdEncoding.DecodeString(parts[5])
	if badSalt != nil || badSum != nil {
		return argon{}, notAHash
	}
	number := func(digits string) uint32 {
		n, _ := strconv.ParseUint(digits, 10, 32) // nine digits always fit
		return uint32(n)
	}
	memory, passes, lanes := number(parts[1]), number(parts[2]), number(parts[3])
	if memory > maxMemoryKiB || passes > maxPasses || lanes > maxLanes {
		return argon{}, malformed("the password hash costs too much to check at each login").
			Hint("stay within m=%d,t=%d,p=%d", maxMemoryKiB, maxPasses, maxLanes)
	}
	return argon{memoryKiB: memory, passes: passes, lanes: uint8(lanes), salt: salt, sum: sum}, nil
}

func (h Hash) matches(password string) bool {
	a, err := h.decode()
	return err == nil && subtle.ConstantTimeCompare(a.derive(password), a.sum) == 1
}
