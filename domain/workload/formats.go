package workload

import (
	"crypto/x509"
	"encoding/json"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// Format is a form in which other programs read a bundle.
type Format string

// The formats.
const (
	PEM    Format = "pem"
	SPIFFE Format = "spiffe"
	JWKS   Format = "jwks"
	// Discovery is the OIDC discovery document, which leads to the JWKS.
	Discovery Format = "discovery"
)

// refreshHint is the seconds after which another trust domain should fetch the bundle again.
const refreshHint = 300

// Formats lists every format.
func Formats() []Format { return []Format{PEM, SPIFFE, JWKS, Discovery} }

// Path is where the PKI port and a static site have the format.
func (f Format) Path() string {
	return map[Format]string{PEM: "/bundle.pem", SPIFFE: "/bundle.json", JWKS: "/jwks.json", Discovery: "/.well-known/openid-configuration"}[f]
}

// Published is all that a verifier outside the fleet needs.
type Published struct {
	Bundle
	// Issuer is the setting jwt_issuer.
	Issuer string `json:"jwt_issuer,omitempty"`
}

// Encode writes one format. Discovery fails with the code fault.NotFound unless there is an issuer.
func (p Published) Encode(format Format) ([]byte, error) {
	certs, err := p.Certificates()
	if err != nil {
		return nil, err
	}
	keys, err := p.PublicKeys()
	if err != nil {
		return nil, err
	}
	switch format {
	case PEM:
		return pki.EncodeCertificates(certs...), nil
	case SPIFFE:
		return p.spiffe(certs, keys)
	case JWKS:
		for i := range keys {
			keys[i].Use, keys[i].Algorithm = "sig", string(jose.RS256)
		}
		return indent(keySet{Keys: keys})
	case Discovery:
		return p.discovery()
	}
	return nil, fault.Usage.Errorf("there is no format %.40q", format).Hint("give pem, spiffe or jwks")
}

type keySet struct {
	Keys        []jose.JSONWebKey `json:"keys"`
	Sequence    int64             `json:"spiffe_sequence,omitempty"`
	RefreshHint int               `json:"spiffe_refresh_hint,omitempty"`
}

func (p Published) spiffe(certs []*x509.Certificate, keys []jose.JSONWebKey) ([]byte, error) {
	for i := range keys {
		keys[i].Use = "jwt-svid"
	}
	for _, cert := range certs {
		keys = append(keys, jose.JSONWebKey{Key: cert.PublicKey, Certificates: []*x509.Certificate{cert}, Use: "x509-svid"})
	}
	return indent(keySet{keys, p.Version, refreshHint})
}

type discovery struct {
	Issuer        string   `json:"issuer"`
	KeysURL       string   `json:"jwks_uri"`
	Authorization string   `json:"authorization_endpoint"` // required, though nobody logs in here
	ResponseTypes []string `json:"response_types_supported"`
	SubjectTypes  []string `json:"subject_types_supported"`
	Algorithms    []string `json:"id_token_signing_alg_values_supported"`
	Claims        []string `json:"claims_supported"`
}

func (p Published) discovery() ([]byte, error) {
	if p.Issuer == "" {
		return nil, fault.Usage.Errorf("OIDC discovery needs the setting jwt_issuer").Code(fault.NotFound).
			Hint("run `scout-hub settings set jwt_issuer URL`, with the address at which verifiers will find these files")
	}
	return indent(discovery{
		Issuer: p.Issuer, KeysURL: strings.TrimSuffix(p.Issuer, "/") + JWKS.Path(),
		ResponseTypes: []string{"id_token"}, SubjectTypes: []string{"public"}, Algorithms: []string{string(jose.RS256)},
		Claims: []string{"iss", "sub", "aud", "iat", "exp"},
	})
}

func indent[T keySet | discovery](document T) ([]byte, error) {
	text, err := json.MarshalIndent(document, "", "  ")
	return append(text, '\n'), err
}
