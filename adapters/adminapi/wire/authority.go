package wire

import (
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// The routes for CAs, signers, the policy and the Hubs' own certificates.
var (
	ShowAuthority = Call[None, ca.Status](get("/v1/ca", auth.ReadFleet))
	RequestCA     = Call[NewKey, CSR](post("/v1/ca/request", auth.Administer))
	// RequestNamedCA is RequestCA with all of its input.
	RequestNamedCA = Call[CARequest, CSR](RequestCA)
	PrepareCA      = Call[NextCA, ca.Status](post("/v1/ca/prepare", auth.Administer))
	SwitchCA       = Call[None, ca.Status](post("/v1/ca/switch", auth.Administer))
	RetireCA       = Call[Retirement, ca.Status](post("/v1/ca/retire", auth.Administer))

	PrepareSigner = Call[NextSigner, ca.Status](post("/v1/signer/prepare", auth.Administer))
	SwitchSigner  = Call[None, ca.Status](post("/v1/signer/switch", auth.Administer))

	ShowPolicy  = Call[None, Rules](get("/v1/policy", auth.ReadFleet))
	ApplyPolicy = Call[NewRules, PolicyVersion](post("/v1/policy", auth.Administer))

	RevokeCertificate = Call[Serial, Serial](post("/v1/certificates/revoke", auth.Administer))
)

// NewKey says where to make a key. The default is the store of the key that it will replace.
type NewKey struct {
	Store ports.KeyStore `json:"key_store,omitempty"`
}

// CARequest asks for the key of a CA. The default purpose is the hosts' CA.
type CARequest struct {
	NewKey
	Purpose ca.Purpose `json:"purpose,omitempty"`
	Name    string     `json:"name,omitempty"`
}

// CSR is a certificate request for a key that the Hub has made.
type CSR struct {
	PEM string `json:"csr_pem"`
}

// NextCA is an issuing CA with its chain. Key is PEM or a pkcs11: URI, and empty if the Hub made it.
type NextCA struct {
	Chain string `json:"chain_pem"`
	Key   string `json:"key,omitempty"`
}

// NextSigner is a key, as in NextCA, or else where to make one.
type NextSigner struct {
	NewKey
	Key string `json:"key,omitempty"`
}

// Retirement picks a former CA, or with no fingerprint all of them.
type Retirement struct {
	CA    pki.Fingerprint `json:"ca_fingerprint,omitzero"`
	Force bool            `json:"force,omitempty"`
}

// Rules are the part of the policy that an operator writes.
type Rules struct {
	Rules policy.Rules `json:"rules"`
}

// NewRules replace the policy's.
type NewRules struct {
	Rules policy.Rules `json:"rules"`
	Force bool         `json:"force,omitempty"`
}

// PolicyVersion is that of the policy now in force.
type PolicyVersion struct {
	Version int64 `json:"policy_version"`
}

// Serial picks a certificate.
type Serial struct {
	Serial pki.Serial `json:"serial"`
}
