package lineage

import (
	"crypto/x509"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// KeyMadeInTPM reports whether the agent's key is proven to have been made inside its TPM.
func (a Agent) KeyMadeInTPM() bool { return !a.Chip.IsZero() && !a.Sealed }

// prove returns the key's TPM, which must be the wanted one if that is set.
func (r IssueRequest) prove(wanted attest.Chip, allowSealed bool) (attest.Chip, error) {
	chip, err := r.Prove()
	switch {
	case err != nil:
		return attest.Chip{}, err
	case !wanted.IsZero() && chip != wanted:
		return attest.Chip{}, fault.Denied.Errorf("the key is in the TPM %s, and must be in %s", chip, wanted).
			Code(fault.AttestationFailed).Hint("`scout tpm-info` prints a chip's hash; a new chip needs a new or a recovery token")
	case r.Sealed && !allowSealed:
		return attest.Chip{}, attest.ErrSealed
	}
	return chip, nil
}

// signingAsProven makes a rotation's certificate say what was proven of its own key. The agent stays sealed until a
// stronger certificate is used, since the sealed key works until then.
func (r IssueRequest) signingAsProven() IssueRequest {
	sign, sealed := r.Sign, r.Sealed
	r.Sign = func(agent Agent, generation pki.Generation) (*x509.Certificate, error) {
		agent.Sealed = sealed
		return sign(agent, generation)
	}
	return r
}

// noteKeyInUse ends Sealed when a key made inside is first used. Workload rules see that as they do an assignment.
func (r *AgentRecord) noteKeyInUse(cert *x509.Certificate) {
	if _, sealed := attest.ChipNamedBy(cert); sealed != r.Agent.Sealed {
		r.Agent.Sealed, r.change.Assigned = sealed, true
	}
}

// followCertificate corrects an agent that a Hub of the first release wrote last. Such a Hub keeps Sealed when a
// key made inside is used, and adopts a sealed key's certificate as one with no TPM.
func (r *AgentRecord) followCertificate(active Certificate, cert *x509.Certificate) {
	if chip, sealed := attest.ChipNamedBy(cert); !chip.IsZero() && (chip != r.Agent.Chip || sealed != r.Agent.Sealed) {
		r.Agent.Chip, r.Agent.Sealed, r.change.Assigned = chip, sealed, true
		r.change.Moved = append(r.change.Moved, active) // so that the change is stored
	}
}

// adoptChip takes the TPM from a certificate that a restore has lost.
func (a *Agent) adoptChip(cert *x509.Certificate) error {
	chip, sealed := attest.ChipNamedBy(cert)
	if sealed && a.KeyMadeInTPM() {
		return fault.Denied.Errorf("the certificate is for a sealed key, and this agent's key was made inside a TPM").
			Code(fault.CertificateUnknown).Hint(recoverHint, a.ID)
	}
	a.Chip, a.Sealed, a.PCRs = chip, sealed, 0
	return nil
}
