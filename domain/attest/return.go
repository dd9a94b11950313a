package attest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/pki"
)

// ReturnClaim is what a host says of itself when its key no longer works, and its chip still does.
type ReturnClaim struct {
	// Certificate is the one whose key failed, as DER. It names the agent and the chip.
	Certificate []byte `json:"certificate"`
	// Evidence is that of the new key.
	Evidence
	// Values are what the new key is bound to.
	Values PCRValues `json:"pcr_values,omitempty"`
	// HelperPublic is the TPMT_PUBLIC of a key that signs for a sealed one, under the same policy.
	HelperPublic []byte `json:"helper_public,omitempty"`
	// OldPublic is the TPMT_PUBLIC of the old key, if the chip still loads it.
	OldPublic []byte `json:"old_public,omitempty"`
	// OldSignature is a sealed old key's signature of SealedObjectDigest, which it made when it was sealed.
	OldSignature []byte `json:"old_signature,omitempty"`
}

// Role names an object of a claim.
type Role string

// The roles.
const (
	NewKey    Role = "key"
	HelperKey Role = "helper"
	OldKey    Role = "old"
)

// ReturnChallenge has a credential for each object of a claim.
type ReturnChallenge struct {
	// Expires is in seconds since 1970. It goes back with the answer, so that the Hub keeps no state.
	Expires     int64              `json:"expires"`
	Credentials map[Role]Challenge `json:"credentials"`
}

// ReturnAnswer has what the chip found in each credential, and a signature of ReturnDigest.
type ReturnAnswer struct {
	Expires   int64           `json:"expires"`
	Secrets   map[Role][]byte `json:"secrets"`
	Signature []byte          `json:"signature,omitempty"`
}

// ProvenReturn is what an answered challenge has shown.
type ProvenReturn struct {
	Chip   Chip
	Key    pki.Fingerprint
	Sealed bool
	// Values are those that the chip's PCRs had after the challenge was made.
	Values PCRValues
	Digest PCRDigest
	// HoldsOldKey says that the chip loaded the key of the claim's certificate.
	HoldsOldKey bool
}

// SealedObjectDigest is what a sealed key signs to say which object holds it. No TPM can show that.
func SealedObjectDigest(area []byte) []byte {
	sum := sha256.Sum256(slices.Concat([]byte("scout sealed object\n"), area))
	return sum[:]
}

// ReturnDigest is what the new key or its helper signs. The secret depends on the whole claim and on the time.
func ReturnDigest(newKeySecret []byte) []byte {
	sum := sha256.Sum256(slices.Concat([]byte("scout return signature\n"), newKeySecret))
	return sum[:]
}

// checkedClaim is a claim that is consistent. Only the answer shows that a chip has its objects.
type checkedClaim struct {
	ProvenReturn
	ek, signer crypto.PublicKey
	names      map[Role][]byte
	encoded    []byte
}

func (c ReturnClaim) check(now time.Time) (checked checkedClaim, err error) {
	cert, err := x509.ParseCertificate(c.Certificate)
	if err != nil {
		return checked, refuse("the certificate is malformed")
	}
	chip, wasSealed := ChipNamedBy(cert)
	if checked.ek, err = (Verifier{Known: chip}).endorsementKey(c.Evidence, now); err != nil {
		return checked, refuse("the TPM is not the one that the certificate names").Hint("a new chip needs a recovery token")
	}
	checked.Chip, checked.Sealed, checked.Values, checked.names = chip, len(c.SealedKey) > 0, c.Values, map[Role][]byte{}
	if checked.signer, checked.names[NewKey], err = (Verifier{AllowSealed: true}).identityKey(c.Evidence); err != nil {
		return checked, err
	}
	checked.Key = pki.KeyFingerprint(checked.signer)
	if checked.Digest, err = c.Values.Digest(); err != nil {
		return checked, err
	}
	if !checked.Digest.IsZero() {
		if !checked.Digest.binds(c.KeyPublic) || checked.Sealed && !checked.Digest.binds(c.HelperPublic) {
			return checked, refuse("the key is not bound to the PCR values that it claims, and to those alone")
		}
		if checked.Sealed {
			if checked.signer, checked.names[HelperKey], err = residentKey(c.HelperPublic); err != nil {
				return checked, err
			}
		}
	}
	if name := c.oldName(cert, wasSealed); name != nil {
		checked.names[OldKey], checked.HoldsOldKey = name, true
	}
	checked.encoded, err = json.Marshal(c)
	return checked, err
}

// oldName returns the Name of the old object, or nil unless that holds the certificate's key.
func (c ReturnClaim) oldName(cert *x509.Certificate, sealed bool) []byte {
	if sealed {
		_, name, err := sealedKey(Evidence{KeyPublic: c.OldPublic, SealedKey: cert.RawSubjectPublicKeyInfo})
		if err != nil || !signedBy(cert.PublicKey, SealedObjectDigest(c.OldPublic), c.OldSignature) {
			return nil
		}
		return name
	}
	key, name, err := residentKey(c.OldPublic)
	if err != nil || !pki.SameKey(key, cert.PublicKey) {
		return nil
	}
	return name
}

func signedBy(key crypto.PublicKey, digest, signature []byte) bool {
	public, ok := key.(*ecdsa.PublicKey)
	return ok && ecdsa.VerifyASN1(public, digest, signature)
}

// ChallengeReturn encrypts a secret to each object of a claim, in the chip that its certificate names.
func (v Verifier) ChallengeReturn(claim ReturnClaim, now time.Time) (ReturnChallenge, error) {
	if err := v.ready(); err != nil {
		return ReturnChallenge{}, err
	}
	checked, err := claim.check(now)
	if err != nil {
		return ReturnChallenge{}, err
	}
	ek, err := encapsulationKey(checked.ek)
	if err != nil {
		return ReturnChallenge{}, refuse("%w", err)
	}
	challenge := ReturnChallenge{Expires: now.Add(challengeLife).Unix(), Credentials: map[Role]Challenge{}}
	for role, name := range checked.names {
		credential, encrypted, err := tpm2.CreateCredential(rand.Reader, ek, name, v.returnSecret(checked, role, challenge.Expires))
		if err != nil {
			return ReturnChallenge{}, refuse("cannot encrypt to the endorsement key: %w", err)
		}
		challenge.Credentials[role] = Challenge{Credential: credential, EncryptedSecret: encrypted}
	}
	return challenge, nil
}

// VerifyReturn checks an answer. Whether the chip is an agent's is for the caller to decide.
func (v Verifier) VerifyReturn(claim ReturnClaim, answer ReturnAnswer, now time.Time) (ProvenReturn, error) {
	if err := v.ready(); err != nil {
		return ProvenReturn{}, err
	}
	checked, err := claim.check(now)
	if err != nil {
		return ProvenReturn{}, err
	}
	for role := range checked.names {
		if !hmac.Equal(answer.Secrets[role], v.returnSecret(checked, role, answer.Expires)) {
			return ProvenReturn{}, refuse("the proof does not answer a challenge made for this claim")
		}
	}
	// A challenge from a clock that ran ahead would let old PCR values count for that long.
	if left := time.Unix(answer.Expires, 0).Sub(now); left < 0 || left > 2*challengeLife {
		return ProvenReturn{}, refuse("the challenge has expired").Hint("try again; a challenge lives 5 minutes")
	}
	// A chip loads and activates a key whatever its PCRs are. Only a signature needs the policy.
	if !checked.Digest.IsZero() && !signedBy(checked.signer, ReturnDigest(answer.Secrets[NewKey]), answer.Signature) {
		return ProvenReturn{}, refuse("the key did not sign under the PCR values that it claims")
	}
	return checked.ProvenReturn, nil
}

func (v Verifier) returnSecret(claim checkedClaim, role Role, expires int64) []byte {
	mac := hmac.New(sha256.New, v.Secret)
	fmt.Fprintf(mac, "scout return\n%s\n%d\n%s", role, expires, claim.encoded)
	return mac.Sum(nil)
}
