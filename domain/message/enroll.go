// Package message holds what Scout and the Hub say to each other. The JSON names are a
// public contract. Readers ignore unknown fields and allow absent ones, except in the two
// bodies of /enroll, which therefore never change.
package message

import (
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/policy"
)

// EnrollRequest asks for a first certificate, or for the next one.
type EnrollRequest struct {
	CSR      string           `json:"csr_pem"`
	Token    lineage.Token    `json:"enrollment_token"`
	Hostname string           `json:"hostname,omitempty"`
	Segment  identity.Segment `json:"segment,omitempty"`
	Location string           `json:"location,omitempty"`
	Labels   identity.Labels  `json:"labels,omitempty"`
	// Proof travels as a header.
	Proof attest.Proof `json:"-"`
	// PCRs is the selection that the key is bound to. It travels in the URL's query.
	PCRs attest.PCRs `json:"-"`
}

// EnrollReply is the Hub's answer. Scout checks all of it against the pins.
type EnrollReply struct {
	AgentID           identity.AgentID `json:"agent_id"`
	Certificate       string           `json:"cert_pem"`
	URI               string           `json:"resource_spiffe_uri"`
	ReEnrollmentToken lineage.Token    `json:"re_enrollment_token"`
	SignedPolicy
}

// SignedPolicy is the current policy with its signer's public key, as PEM.
type SignedPolicy struct {
	Policy policy.Signed `json:"acceptance_policy"`
	Signer string        `json:"acceptance_policy_signer"`
}

// HubInfo is what the Hub tells anyone who asks.
type HubInfo struct {
	// Brokers are tls:// URLs.
	Brokers     []string            `json:"brokers"`
	Successions []policy.Succession `json:"successions"`
	// Time is the Hub's clock, for the doctor to compare with. No trust rests on it.
	Time time.Time `json:"time,omitzero"`
	// Addresses are the enrollment URLs of the Hub that answers.
	Addresses policy.SignedAddresses `json:"addresses,omitempty"`
	// PolicyVersion tells a host that it is behind, even if the policy is too large to reach it.
	PolicyVersion int64 `json:"policy_version,omitempty"`
	// HostTrust is the version of the bundle and CRLs that hosts export. A Hub that has none to give leaves it out.
	HostTrust int64 `json:"host_trust,omitempty"`
	// Assignments is the version of the asking agent's assignments, and so of the receipt that it should hold.
	Assignments int64 `json:"assignments,omitempty"`
	// WorkloadRules is the version of the workloads' rules, for an agent that asks. It is 0 if there has never been one.
	WorkloadRules int64 `json:"workload_rules,omitempty"`
}

// AttestRequest asks for a challenge, after /enroll has answered attestation_required.
type AttestRequest struct {
	Token lineage.Token `json:"enrollment_token"`
	attest.Evidence
}
