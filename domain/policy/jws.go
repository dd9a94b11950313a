package policy

import (
	"crypto"
	"encoding/json"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/cryptosigner"
)

func signJSON[T Policy | statement | addressesPayload | receiptPayload](payload T, key crypto.Signer) (string, error) {
	body, err := json.Marshal(payload)
	if err != nil {
		return "", err
	}
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES384, Key: cryptosigner.Opaque(key)}, nil)
	if err != nil {
		return "", err
	}
	signature, err := signer.Sign(body)
	if err != nil {
		return "", err
	}
	return signature.CompactSerialize()
}

func parseJWS(compact string) (*jose.JSONWebSignature, error) {
	return jose.ParseSignedCompact(compact, []jose.SignatureAlgorithm{jose.ES384})
}
