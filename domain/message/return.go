package message

import (
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/identity"
)

// ReturnRequest asks for a certificate by a TPM's proof, when the host's key no longer works.
type ReturnRequest struct {
	Claim    attest.ReturnClaim  `json:"claim"`
	Answer   attest.ReturnAnswer `json:"answer"`
	CSR      string              `json:"csr_pem"`
	Hostname string              `json:"hostname,omitempty"`
	Location string              `json:"location,omitempty"`
	Labels   identity.Labels     `json:"labels,omitempty"`
}
