package message

import (
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
)

// JoinRequest asks for a first certificate with no token. It carries one proof, and is answered with an EnrollReply.
type JoinRequest struct {
	Rule      lineage.JoinRule `json:"rule"`
	CSR       string           `json:"csr_pem"`
	OIDCToken join.Token       `json:"oidc_token,omitempty"`
	Proof     attest.Proof     `json:"attestation,omitempty"`
	PCRs      attest.PCRs      `json:"pcrs,omitzero"`
	Hostname  string           `json:"hostname,omitempty"`
	Segment   identity.Segment `json:"segment,omitempty"`
	Location  string           `json:"location,omitempty"`
	Labels    identity.Labels  `json:"labels,omitempty"`
}

// JoinAttestRequest asks for the challenge of a join by TPM.
type JoinAttestRequest struct {
	Rule lineage.JoinRule `json:"rule"`
	attest.Evidence
}
