package attest

import "crypto/x509"

// ClaimedChip is the TPM that the evidence names, which nothing has proven yet. It is zero if there is none.
func (e Evidence) ClaimedChip() Chip {
	if len(e.EKCertificates) > 0 {
		if cert, err := ParseCertificate(e.EKCertificates[0]); err == nil {
			return ChipOf(cert.PublicKey)
		}
	} else if key, err := x509.ParsePKIXPublicKey(e.EKPublic); err == nil {
		return ChipOf(key)
	}
	return Chip{}
}

// ClaimedChip is the TPM that the proof names. It can be trusted once Verify has passed the proof.
func (p Proof) ClaimedChip() Chip {
	t, _ := p.ticket()
	return t.chip
}
