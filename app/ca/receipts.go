package ca

import (
	"errors"
	"slices"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/policy"
)

// DeploymentHosts are the Hub's names from the bootstrap, which Hosts may replace for one process.
func (s *Source) DeploymentHosts() []string { return s.view().Hosts }

// SignReceipt signs with the current policy signer.
func (s *Source) SignReceipt(receipt policy.Receipt) (policy.SignedReceipt, error) {
	signer := s.view().signer
	signed, err := receipt.Sign(signer)
	if err == nil {
		_, _, err = signed.Verify()
	}
	if !signer.signed(err) {
		return "", fault.Unreachable.Errorf("the Hub cannot sign a receipt right now").Code(fault.Unavailable).Hint("see `scout-hub ca status`")
	}
	return signed, nil
}

// VerifyReceipt accepts a prepared signer too, since the backup may be older than the switch to it.
// A retired one may have been stolen.
func (s *Source) VerifyReceipt(signed policy.SignedReceipt) (policy.Receipt, error) {
	receipt, signer, err := signed.Verify()
	if err != nil || !slices.ContainsFunc(s.view().Signers, func(k *signerKey) bool { return k.Stage != Retired && k.pin() == signer }) {
		return policy.Receipt{}, errors.New("the policy signer did not sign it")
	}
	return receipt, nil
}
