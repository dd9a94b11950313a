package policy

import (
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/pki"
)

const (
	// MaxURLs is the most URLs in one address list.
	MaxURLs          = 8
	maxAddressesSize = 8 << 10
	addressesType    = "hub_addresses"
)

// Addresses is an address list: the URLs at which one Hub of a deployment enrolls hosts.
type Addresses struct {
	TrustDomain spiffeid.TrustDomain `json:"trust_domain"`
	// Hub tells the Hubs of a cluster apart, since each may have its own URLs.
	Hub string `json:"hub"`
	// IssuedAt only orders the lists of one Hub. A list never expires, since a host that was off for long needs it most.
	IssuedAt time.Time `json:"issued_at"`
	URLs     []string  `json:"urls"`
}

// SignedAddresses is an address list as a compact JWS.
type SignedAddresses string

// addressesPayload has no "format" and no "succession", so no release reads it as a policy or a succession.
type addressesPayload struct {
	Type string `json:"type"`
	Addresses
	// Key is the signer's, as SubjectPublicKeyInfo DER.
	Key []byte `json:"key"`
}

// Sign signs the list with a P-384 key.
func (a Addresses) Sign(signer crypto.Signer) (SignedAddresses, error) {
	key, err := x509.MarshalPKIXPublicKey(signer.Public())
	if err != nil {
		return "", err
	}
	compact, err := signJSON(addressesPayload{addressesType, a, key}, signer)
	return SignedAddresses(compact), err
}

// Verify checks a list against the key that it carries, and returns that key's fingerprint.
// The caller must compare it with a pin.
func (s SignedAddresses) Verify() (list Addresses, signer pki.Fingerprint, err error) {
	if len(s) > maxAddressesSize {
		return list, signer, fmt.Errorf("the address list has %d bytes, and the limit is %d", len(s), maxAddressesSize)
	}
	signature, err := parseJWS(string(s))
	if err != nil {
		return list, signer, err
	}
	var payload addressesPayload
	if err := json.Unmarshal(signature.UnsafePayloadWithoutVerification(), &payload); err != nil {
		return list, signer, err
	}
	if payload.Type != addressesType || len(payload.URLs) == 0 || len(payload.URLs) > MaxURLs {
		return list, signer, errors.New("not an address list")
	}
	key, err := x509.ParsePKIXPublicKey(payload.Key)
	if err != nil {
		return list, signer, err
	}
	if _, err := signature.Verify(key); err != nil {
		return list, signer, err
	}
	for i, url := range payload.URLs {
		if payload.URLs[i], err = endpoint.Enroll.Parse(url); err != nil {
			return list, signer, err
		}
	}
	return payload.Addresses, pki.KeyFingerprint(key), nil
}

// Digest is a short name for the list, so that a Hub need not send it with every heartbeat's reply.
func (s SignedAddresses) Digest() string {
	sum := sha256.Sum256([]byte(s))
	return hex.EncodeToString(sum[:8])
}
