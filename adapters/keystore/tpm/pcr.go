package tpm

import (
	"errors"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"cyphers.example/scout/domain/fault"
)

func selection(pcrs ...uint) tpm2.TPMLPCRSelection {
	return tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{
		{Hash: tpm2.TPMAlgSHA256, PCRSelect: tpm2.PCClientCompatible.PCRs(pcrs...)},
	}}
}

// pcrPolicy returns the policy that the PCRs keep their present values.
func (c chip) pcrPolicy(pcrs []uint) (tpm2.TPM2BDigest, error) {
	// A TPM silently drops missing PCRs from a policy, which would leave the key unbound.
	for _, pcr := range pcrs {
		read, err := tpm2.PCRRead{PCRSelectionIn: selection(pcr)}.Execute(c)
		if err != nil {
			return tpm2.TPM2BDigest{}, err
		}
		if len(read.PCRValues.Digests) == 0 {
			return tpm2.TPM2BDigest{}, fault.KeyStore.Errorf("the TPM has no SHA-256 value for PCR %d", pcr).
				Hint("turn on the SHA-256 PCR bank in the firmware, or leave out pcrs")
		}
	}
	session, flush, err := tpm2.PolicySession(c, tpm2.TPMAlgSHA256, nonceSize, tpm2.Trial())
	if err != nil {
		return tpm2.TPM2BDigest{}, err
	}
	defer func() { _ = flush() }()
	if _, err := (tpm2.PolicyPCR{PolicySession: session.Handle(), Pcrs: selection(pcrs...)}).Execute(c); err != nil {
		return tpm2.TPM2BDigest{}, err
	}
	policy, err := tpm2.PolicyGetDigest{PolicySession: session.Handle()}.Execute(c)
	if err != nil {
		return tpm2.TPM2BDigest{}, err
	}
	return policy.PolicyDigest, nil
}

// authorized runs a command in the session that a key needs, given the PCRs that it is bound to.
func authorized[R any](pcrs []uint, command func(tpm2.Session) (R, error), options ...tpm2.AuthOption) (reply R, err error) {
	switch {
	case len(pcrs) == 0 && len(options) == 0:
		return command(tpm2.PasswordAuth(nil))
	case len(pcrs) == 0:
		return command(tpm2.HMAC(tpm2.TPMAlgSHA256, nonceSize, options...))
	}
	showPCRs := func(tpm transport.TPM, session tpm2.TPMISHPolicy, _ tpm2.TPM2BNonce) error {
		_, err := tpm2.PolicyPCR{PolicySession: session, Pcrs: selection(pcrs...)}.Execute(tpm)
		return err
	}
	// Extending any PCR voids the session, and the kernel's IMA extends one at any time.
	for range 5 {
		reply, err = command(tpm2.Policy(tpm2.TPMAlgSHA256, nonceSize, showPCRs, options...))
		if !errors.Is(err, tpm2.TPMRCPCRChanged) {
			break
		}
	}
	return reply, err
}
