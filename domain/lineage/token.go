// Package lineage decides who gets a certificate and which certificates still count: tokens,
// and the active, candidate, retired and adopted certificates of each agent. Its rules are
// what make a lost reply harmless, a restored Hub usable and a clone visible.
package lineage

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"log/slog"
	"strings"

	"cyphers.example/scout/domain/pki"
)

// Token is a secret that is exchanged for a certificate: a prefix that gives its kind, and 256 bits.
type Token string

// TokenKind says what a token is for.
type TokenKind string

// The kinds of token.
const (
	Enrollment   TokenKind = "enroll"  // makes a new agent
	Recovery     TokenKind = "recover" // gives an agent that lost its key a new one
	ReEnrollment TokenKind = "renew"   // rotates, together with its certificate
)

func (k TokenKind) prefix() string { return "scout_" + string(k) + "_" }

func newToken(kind TokenKind) Token {
	var secret [32]byte
	_, _ = rand.Read(secret[:]) // never fails
	return Token(kind.prefix() + hex.EncodeToString(secret[:]))
}

// ReEnrollmentToken returns the token that goes with a certificate. It is derived and not stored, so a restored
// Hub can check it for a certificate that it has no record of.
func ReEnrollmentToken(secret []byte, serial pki.Serial) Token {
	mac := hmac.New(sha256.New, secret)
	mac.Write([]byte("re-enrollment " + serial.String()))
	return Token(ReEnrollment.prefix() + hex.EncodeToString(mac.Sum(nil)))
}

// Kind reads the token's prefix. It is empty for text that is no token of ours.
func (t Token) Kind() TokenKind {
	for _, kind := range []TokenKind{Enrollment, Recovery, ReEnrollment} {
		if secret, ok := strings.CutPrefix(string(t), kind.prefix()); ok && len(secret) == 64 {
			return kind
		}
	}
	return ""
}

// LogValue keeps a token out of logs.
func (Token) LogValue() slog.Value { return slog.StringValue("[secret]") }

// Digest is a token's SHA-256 in hex, which is all that the Hub stores of it.
// A token is random, so it needs no slow hash.
type Digest string

// TokenID names a token to operators. It is the start of the digest.
type TokenID string

// Digest hashes the token.
func (t Token) Digest() Digest {
	sum := sha256.Sum256([]byte(t))
	return Digest(hex.EncodeToString(sum[:]))
}

// ID returns the id by which operators name the token.
func (t Token) ID() TokenID { return TokenID(t.Digest()[:16]) }
