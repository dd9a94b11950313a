package workload

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/x509"
	"encoding/json"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/pki"
)

// Versions number what a host holds, or what its Hub has. All are 0 in a deployment without rules.
type Versions struct {
	Rules int64 `json:"rules,omitempty"`
	// Assignments is when the host's facts were last assigned, in milliseconds. In a notice, 0 means "not known".
	Assignments int64 `json:"assignments,omitempty"`
	Bundle      int64 `json:"bundle,omitempty"`
	// CRL is the highest number among the workload CAs' lists.
	CRL int64 `json:"crl,omitempty"`
}

// Manifest tells a host which identities it has.
type Manifest struct {
	Versions   Versions   `json:"versions"`
	Identities []Identity `json:"identities"`
	// Recorded are the host's newest certificates that the Hub knows and has not revoked. Scout renews any other
	// at once, and serves it until then: it is revoked, or a restored Hub has forgotten it and could not revoke it.
	Recorded []pki.Serial `json:"recorded,omitempty"`
}

// UnmarshalJSON leaves an identity with no callers, which Check refuses, if it has a condition on them that this
// release does not know. To ignore that condition would give the identity to more callers than its rule does.
func (m *Manifest) UnmarshalJSON(data []byte) error {
	type fields Manifest
	var raw struct {
		Identities []struct {
			Callers json.RawMessage `json:"callers"`
		} `json:"identities"`
	}
	if err := cmp.Or(json.Unmarshal(data, (*fields)(m)), json.Unmarshal(data, &raw)); err != nil {
		return err
	}
	for i, id := range raw.Identities {
		strict := json.NewDecoder(bytes.NewReader(id.Callers))
		if strict.DisallowUnknownFields(); strict.Decode(new(Callers)) != nil {
			m.Identities[i].Callers = Callers{}
		}
	}
	return nil
}

// SignedBundle is a Bundle as a compact JWS of the policy signer.
type SignedBundle string

// Trust is what a host needs to verify workloads. None of it counts until it is checked against the pinned signer.
type Trust struct {
	Bundle SignedBundle `json:"bundle"`
	// CRLs are DER, one for each CA in the bundle.
	CRLs [][]byte `json:"crls"`
}

// Bundle is a deployment's public keys for workloads: the prepared, current and former ones.
type Bundle struct {
	TrustDomain spiffeid.TrustDomain `json:"trust_domain"`
	// Version rises at each change, to at least the time in milliseconds.
	Version int64 `json:"version"`
	// Anchors are self-signed CA certificates, as DER.
	Anchors   [][]byte   `json:"x509_authorities"`
	TokenKeys []TokenKey `json:"jwt_authorities"`
}

// TokenKey verifies JWT-SVIDs.
type TokenKey struct {
	ID string `json:"kid"`
	// Key is a SubjectPublicKeyInfo, as DER.
	Key []byte `json:"key"`
}

// CertificateRequest asks for one identity's certificate. The Hub takes only the key from the CSR.
type CertificateRequest struct {
	Name Name   `json:"name"`
	CSR  string `json:"csr_pem"`
}

// CertificateReply holds the leaf, then any CAs that must be served with it.
type CertificateReply struct {
	Chain string `json:"chain_pem"`
}

// TokenRequest asks for one identity's JWT-SVID.
type TokenRequest struct {
	Name     Name     `json:"name"`
	Audience []string `json:"audience"`
}

// Token is a JWT-SVID. It is a secret.
type Token string

// TokenReply holds a JWT-SVID.
type TokenReply struct {
	Token Token `json:"token"`
}

// SVID is an identity as a host holds it. Chain and Key are nil until it has a certificate.
type SVID struct {
	Identity
	Chain []*x509.Certificate
	Key   crypto.Signer
}

// Snapshot is all that a host serves to its workloads at one moment. It never changes.
type Snapshot struct {
	// Ready is false while the host does not know yet which identities it has.
	Ready bool
	// SVIDs are in the order of their names. One whose certificate has expired has none.
	SVIDs  []SVID
	Bundle Bundle
	CRLs   [][]byte
}
