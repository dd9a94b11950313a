package workload

import (
	"crypto"
	"crypto/x509"
	"encoding/json"
	"reflect"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/cryptosigner"
	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

const maxBundleSize = 256 << 10

// BundleKind says whose CAs a bundle has. It is signed too, so that neither kind passes for the other.
type BundleKind string

// The kinds.
const (
	workloadBundle BundleKind = "workload_bundle"
	HostBundle     BundleKind = "host_bundle"
)

// bundlePayload has no "format" and no "succession", so no release reads it as a policy or a succession.
type bundlePayload struct {
	Type BundleKind `json:"type"`
	Bundle
}

// Sign signs the bundle with the policy signer's key.
func (b Bundle) Sign(signer crypto.Signer) (SignedBundle, error) {
	return b.SignAs(workloadBundle, signer)
}

// SignAs is Sign for a bundle of any kind.
func (b Bundle) SignAs(kind BundleKind, signer crypto.Signer) (SignedBundle, error) {
	compact, err := signJSON(bundlePayload{kind, b}, jose.SigningKey{Algorithm: jose.ES384, Key: cryptosigner.Opaque(signer)}, nil)
	return SignedBundle(compact), err
}

func signJSON[T bundlePayload | claims](payload T, key jose.SigningKey, options *jose.SignerOptions) (string, error) {
	body, err := json.Marshal(payload)
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(key, options)
	if err != nil {
		return "", err
	}
	signature, err := signer.Sign(body)
	if err != nil {
		return "", err
	}
	return signature.CompactSerialize()
}

// Verify returns the content of a bundle that the signer signed. CheckBundleUpdate decides whether it may be used.
func (s SignedBundle) Verify(signer crypto.PublicKey) (Bundle, error) {
	return s.VerifyAs(workloadBundle, signer)
}

// VerifyAs is Verify for a bundle of any kind.
func (s SignedBundle) VerifyAs(kind BundleKind, signer crypto.PublicKey) (Bundle, error) {
	if len(s) > maxBundleSize {
		return Bundle{}, fault.Protocol.Errorf("the bundle has %d bytes, and the limit is %d", len(s), maxBundleSize)
	}
	signature, err := jose.ParseSignedCompact(string(s), []jose.SignatureAlgorithm{jose.ES384})
	if err != nil {
		return Bundle{}, fault.Trust.Errorf("the bundle is not a compact JWS signed with ES384: %w", err)
	}
	body, err := signature.Verify(signer)
	if err != nil {
		return Bundle{}, fault.Trust.Errorf("the bundle is not signed by the pinned signer %s", pki.KeyFingerprint(signer)).
			Hint("compare with `scout-hub fingerprint` on the Hub")
	}
	var payload bundlePayload
	if err := json.Unmarshal(body, &payload); err != nil || payload.Type != kind {
		return Bundle{}, fault.Trust.Errorf("what the signer signed is not a bundle")
	}
	if _, err := payload.Certificates(); err != nil {
		return Bundle{}, err
	}
	if _, err := payload.PublicKeys(); err != nil {
		return Bundle{}, err
	}
	return payload.Bundle, nil
}

// CheckBundleUpdate says whether a verified bundle may replace the one held from the same signer. With
// none held, or one from an earlier signer, held is the zero Bundle. The held one itself passes.
func CheckBundleUpdate(held, offered Bundle, domain spiffeid.TrustDomain) error {
	switch {
	case offered.TrustDomain != domain:
		return fault.Trust.Errorf("the bundle is for the trust domain %q, not %q", offered.TrustDomain, domain).
			Hint("check that this is the right Hub")
	case offered.Version <= held.Version && !reflect.DeepEqual(held, offered):
		return fault.Trust.Errorf("the bundle is not newer than the one in force: version %d against %d", offered.Version, held.Version)
	}
	return nil
}

// Certificates parses the anchors.
func (b Bundle) Certificates() ([]*x509.Certificate, error) {
	var certs []*x509.Certificate
	for _, der := range b.Anchors {
		cert, err := x509.ParseCertificate(der)
		if err != nil {
			return nil, fault.Protocol.Errorf("the bundle has a damaged CA: %w", err)
		}
		certs = append(certs, cert)
	}
	return certs, nil
}

// PublicKeys parses the token keys, for a JWKS.
func (b Bundle) PublicKeys() ([]jose.JSONWebKey, error) {
	keys := []jose.JSONWebKey{}
	for _, k := range b.TokenKeys {
		key, err := x509.ParsePKIXPublicKey(k.Key)
		if err != nil {
			return nil, fault.Protocol.Errorf("the bundle has a damaged token key: %w", err)
		}
		keys = append(keys, jose.JSONWebKey{Key: key, KeyID: k.ID})
	}
	return keys, nil
}
