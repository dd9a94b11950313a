// Package wire holds the routes, limits and strict decoding of the enrollment port, for
// its server and its client alike. The bodies are in package message.
package wire

import (
	"encoding/json"
	"fmt"
	"slices"

	"cyphers.example/scout/domain/message"
)

// The routes.
const (
	HubPath    = "/v1/hub"    // GET: message.HubInfo
	PolicyPath = "/v1/policy" // GET, with a certificate: message.SignedPolicy
	AttestPath = "/v1/attest" // POST message.AttestRequest: attest.Challenge
	EnrollPath = "/enroll"    // POST message.EnrollRequest: message.EnrollReply
)

// The routes for a host's workloads. Each needs the host's current certificate.
const (
	WorkloadsPath           = "/v1/workloads"             // GET: workload.Manifest
	WorkloadTrustPath       = "/v1/workloads/trust"       // GET: workload.Trust
	WorkloadCertificatePath = "/v1/workloads/certificate" // POST workload.CertificateRequest: workload.CertificateReply
	WorkloadTokenPath       = "/v1/workloads/token"       // POST workload.TokenRequest: workload.TokenReply
)

// MaxTrust is the largest reply of WorkloadTrustPath, in bytes.
const MaxTrust = 32 << 20

// ProofHeader carries an answered attestation challenge to /enroll.
const ProofHeader = "Scout-Attestation"

// PCRsParameter reports the PCR selection of the key, in the query of /enroll.
const PCRsParameter = "pcrs"

// The largest bodies, in bytes.
const (
	MaxRequest = 64 << 10
	MaxReply   = 1 << 20
)

// DecodeRequest reads the body of /enroll strictly.
func DecodeRequest(body []byte) (message.EnrollRequest, error) {
	return decodeStrictly[message.EnrollRequest](body,
		[]string{"csr_pem", "enrollment_token"}, "hostname", "segment", "location", "labels")
}

// DecodeReply reads the answer of /enroll strictly.
func DecodeReply(body []byte) (message.EnrollReply, error) {
	return decodeStrictly[message.EnrollReply](body, []string{
		"agent_id", "cert_pem", "resource_spiffe_uri", "re_enrollment_token", "acceptance_policy", "acceptance_policy_signer",
	})
}

// decodeStrictly compares the names itself, since package json ignores their case.
func decodeStrictly[T message.EnrollRequest | message.EnrollReply](body []byte, required []string, optional ...string) (T, error) {
	var value T
	var fields map[string]json.RawMessage
	if err := json.Unmarshal(body, &fields); err != nil {
		return value, fmt.Errorf("the body is not one JSON object: %w", err)
	}
	for name := range fields {
		if !slices.Contains(required, name) && !slices.Contains(optional, name) {
			return value, fmt.Errorf("the body has the unknown field %.40q", name)
		}
	}
	for _, name := range required {
		if raw := string(fields[name]); raw == "" || raw == "null" || raw == `""` {
			return value, fmt.Errorf("the body lacks the field %q", name)
		}
	}
	err := json.Unmarshal(body, &value)
	return value, err
}
