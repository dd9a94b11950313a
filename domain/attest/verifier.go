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
	// Known is the TPM that was verified at enrollment. Its certificate is not verified again, or its expiry would
	// strand the host.
	Known Chip
}

// Challenge checks the evidence and encrypts a secret to the chip and key that it shows.
// The answer counts only together with binding, the digest of the token in use.
func (v Verifier) Challenge(e Evidence, binding []byte, now time.Time) (Challenge, error) {
	if err := v.ready(); err != nil {
		return Challenge{}, err
	}
	cert, err := v.verifyEndorsement(e.EKCertificates, now)
	if err != nil {
		return Challenge{}, err
	}
	endorsementKey, err := encapsulationKey(cert.PublicKey)
	if err != nil {
		return Challenge{}, refuse("%w", err)
	}
	key, name, err := residentKey(e.KeyPublic)
	if err != nil {
		return Challenge{}, err
	}
	t := ticket{ChipOf(cert.PublicKey), pki.KeyFingerprint(key), now.Add(challengeLife)}
	credential, encrypted, err := tpm2.CreateCredential(rand.Reader, endorsementKey, name, v.secretFor(t, binding))
	if err != nil {
		return Challenge{}, refuse("cannot encrypt to the endorsement key: %w", err)
	}
	return Challenge{Credential: credential, EncryptedSecret: encrypted, Ticket: t.String()}, nil
}

// Respond makes the proof from the secret that a TPM found in a challenge.
func Respond(c Challenge, secret []byte) Proof {
	return Proof(c.Ticket + "~" + base64.RawURLEncoding.EncodeToString(secret))
}

// Verify checks a proof for a key, and returns the TPM that the key was made in.
func (v Verifier) Verify(p Proof, binding []byte, key crypto.PublicKey, now time.Time) (Chip, error) {
	if err := v.ready(); err != nil {
		return Chip{}, err
	}
	text, _, _ := strings.Cut(string(p), "~")
	t, ok := parseTicket(text)
	if !ok {
		return Chip{}, refuse("the proof is malformed")
	}
	right := Respond(Challenge{Ticket: t.String()}, v.secretFor(t, binding))
	switch {
	case !hmac.Equal([]byte(p), []byte(right)):
		return Chip{}, refuse("the proof does not answer a challenge made for this token")
	case v.Roots == nil && t.chip != v.Known:
		return Chip{}, errNoRoots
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
}

func (t ticket) String() string {
	return fmt.Sprintf("%s.%s.%d", t.chip.Hex(), t.key.Hex(), t.expires.Unix())
}

func parseTicket(text string) (ticket, bool) {
	parts := strings.SplitN(text, ".", 3)
	if len(parts) != 3 {
		return ticket{}, false
	}
	chip, chipErr := ParseChip(parts[0])
	key, keyErr := pki.ParseFingerprint(parts[1])
	expires, timeErr := strconv.ParseInt(parts[2], 10, 64)
	return ticket{chip, key, time.Unix(expires, 0)}, chipErr == nil && keyErr == nil && timeErr == nil
}

var errNoRoots = refuse("this Hub trusts no TPM manufacturer").Hint("the Hub needs --tpm-roots, a file of the manufacturers' CAs")

func refuse(format string, args ...any) *fault.Error {
	return fault.Denied.Errorf("attestation failed: "+format, args...).Code(fault.AttestationFailed)
}
