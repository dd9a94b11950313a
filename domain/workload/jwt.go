package workload

import (
	"cmp"
	"crypto"
	"fmt"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/cryptosigner"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/pki"
)

// TokenProfile is what goes into a JWT-SVID.
type TokenProfile struct {
	ID       spiffeid.ID
	Audience []string
	// Issuer is by default the trust domain, as a URI.
	Issuer string
	Life   time.Duration
}

type claims = jwt.Claims

// TokenKeyID is a token key's "kid": the digits of its fingerprint.
func TokenKeyID(key crypto.PublicKey) string { return pki.KeyFingerprint(key).Hex() }

// Sign signs a JWT-SVID with an RSA key. RS256 is the one algorithm that AWS, Google Cloud and Azure all document.
func (p TokenProfile) Sign(key crypto.Signer, now time.Time) (Token, error) {
	compact, err := signJSON(claims{
		Issuer: cmp.Or(p.Issuer, p.ID.TrustDomain().IDString()), Subject: p.ID.String(), Audience: p.Audience,
		IssuedAt: jwt.NewNumericDate(now), Expiry: jwt.NewNumericDate(now.Add(p.Life)),
	}, jose.SigningKey{Algorithm: jose.RS256, Key: cryptosigner.Opaque(key)},
		new(jose.SignerOptions).WithType("JWT").WithHeader("kid", TokenKeyID(key.Public())))
	if err != nil {
		return "", err
	}
	// A faulty device's RSA signature can reveal its key, so none leaves unchecked.
	signature, err := jose.ParseSignedCompact(compact, []jose.SignatureAlgorithm{jose.RS256})
	if err == nil {
		_, err = signature.Verify(key.Public())
	}
	if err != nil {
		return "", fmt.Errorf("the token key made a bad signature: %w", err)
	}
	return Token(compact), nil
}
