package attest

import (
	"crypto"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

const challengeLife = 5 * time.Minute

// Verifier makes challenges and checks their answers. It keeps no state, so every Hub
// with the same Secret can check the answer to any other's challenge.
type Verifier struct {
	// Roots are the TPM manufacturers' CAs. With none, no new chip is attested.
	Roots  *x509.CertPool
	Secret []byte
	// Known is the TPM that was verified at enrollment, or that an operator vouches for. It needs no certificate, so
	// the expiry of one strands no host.
	Known Chip
	// AllowSealed also takes a sealed key, whose proof shows only that the host holds the TPM.
	AllowSealed bool
}

// Challenge checks the evidence and encrypts a secret to the chip and key that it shows.
// The answer counts only together with binding, the digest of the token in use.
func (v Verifier) Challenge(e Evidence, binding []byte, now time.Time) (Challenge, error) {
	if err := v.ready(); err != nil {
		return Challenge{}, err
	}
	ek, err := v.endorsementKey(e, now)
	if err != nil {
		return Challenge{}, err
	}
	endorsementKey, err := encapsulationKey(ek)
	if err != nil {
		return Challenge{}, refuse("%w", err)
	}
	key, name, err := v.identityKey(e)
	if err != nil {
		return Challenge{}, err
	}
	t := ticket{ChipOf(ek), pki.KeyFingerprint(key), now.Add(challengeLife), len(e.SealedKey) > 0}
	credential, encrypted, err := tpm2.CreateCredential(rand.Reader, endorsementKey, name, v.secretFor(t, binding))
	if err != nil {
		return Challenge{}, refuse("cannot encrypt to the endorsement key: %w", err)
	}
	return Challenge{Credential: credential, EncryptedSecret: encrypted, Ticket: t.String()}, nil
}

// identityKey returns the key that asks, and the Name of the object that the TPM must hold.
func (v Verifier) identityKey(e Evidence) (crypto.PublicKey, []byte, error) {
	switch {
	case len(e.SealedKey) == 0:
		return residentKey(e.KeyPublic)
	case !v.AllowSealed:
		return nil, nil, ErrSealed
	}
	return sealedKey(e)
}

// Respond makes the proof from the secret that a TPM found in a challenge.
func Respond(c Challenge, secret []byte) Proof {
	return Proof(c.Ticket + "~" + base64.RawURLEncoding.EncodeToString(secret))
}

// Verify checks a proof for a key, and returns the TPM that the key was made in or, with AllowSealed, is sealed by.
func (v Verifier) Verify(p Proof, binding []byte, key crypto.PublicKey, now time.Time) (Chip, error) {
	if err := v.ready(); err != nil {
		return Chip{}, err
	}
	t, ok := p.ticket()
	if !ok {
		return Chip{}, refuse("the proof is malformed")
	}
	right := Respond(Challenge{Ticket: t.String()}, v.secretFor(t, binding))
	switch {
	case !hmac.Equal([]byte(p), []byte(right)):
		return Chip{}, refuse("the proof does not answer a challenge made for this token")
	case v.Roots == nil && t.chip != v.Known:
		return Chip{}, errNoRoots
	case t.sealed && !v.AllowSealed:
		return Chip{}, ErrSealed
	case t.key != pki.KeyFingerprint(key):
		return Chip{}, refuse("the proof is for another key than the request's")
	case now.After(t.expires):
		return Chip{}, refuse("the challenge has expired").Hint("try again; a challenge lives 5 minutes")
	}
	return t.chip, nil
}

func (v Verifier) ready() error {
	if len(v.Secret) == 0 {
		return fault.Internal.Errorf("the attestation verifier has no secret")
	}
	return nil
}

// secretFor derives a challenge's secret. A ticket holds no line break, so the input is unambiguous.
func (v Verifier) secretFor(t ticket, binding []byte) []byte {
	mac := hmac.New(sha256.New, v.Secret)
	mac.Write([]byte("scout attestation\n" + t.String() + "\n"))
	mac.Write(binding)
	return mac.Sum(nil)
}

// ticket records what a challenge is for. It needs no signature, because the secret is its MAC.
type ticket struct {
	chip    Chip
	key     pki.Fingerprint
	expires time.Time
	sealed  bool
}

// sealedMark ends a sealed key's ticket. A Hub that does not know it finds the ticket malformed.
const sealedMark = ".sealed"

func (t ticket) String() string {
	text := fmt.Sprintf("%s.%s.%d", t.chip.Hex(), t.key.Hex(), t.expires.Unix())
	if t.sealed {
		text += sealedMark
	}
	return text
}

func (p Proof) ticket() (ticket, bool) {
	text, _, _ := strings.Cut(string(p), "~")
	return parseTicket(text)
}

func parseTicket(text string) (ticket, bool) {
	text, sealed := strings.CutSuffix(text, sealedMark)
	parts := strings.SplitN(text, ".", 3)
	if len(parts) != 3 {
		return ticket{}, false
	}
	chip, chipErr := ParseChip(parts[0])
	key, keyErr := pki.ParseFingerprint(parts[1])
	expires, timeErr := strconv.ParseInt(parts[2], 10, 64)
	return ticket{chip, key, time.Unix(expires, 0), sealed}, chipErr == nil && keyErr == nil && timeErr == nil
}

var errNoRoots = refuse("this Hub trusts no TPM manufacturer").Hint("the Hub needs --tpm-roots, a file of the manufacturers' CAs")

func refuse(format string, args ...any) *fault.Error {
	return fault.Denied.Errorf("attestation failed: "+format, args...).Code(fault.AttestationFailed)
}
