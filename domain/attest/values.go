package attest

import (
	"crypto/sha256"
	"encoding/hex"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// PCRValues are SHA-256 PCRs by their numbers, in hex.
type PCRValues map[uint]string

// Selection returns the PCRs that have a value.
func (v PCRValues) Selection() (selection PCRs) {
	for pcr := range v {
		if pcr <= highestPCR {
			selection |= 1 << pcr
		}
	}
	return selection
}

// Digest returns the policy digest of a key that is bound to these values. It is zero if there are none.
func (v PCRValues) Digest() (PCRDigest, error) {
	if len(v) == 0 {
		return PCRDigest{}, nil
	}
	numbers, values := v.Selection().List(), sha256.New()
	for _, pcr := range numbers {
		value, err := hex.DecodeString(v[pcr])
		if err != nil || len(value) != sha256.Size {
			return PCRDigest{}, refuse("the value of PCR %d is malformed", pcr)
		}
		values.Write(value)
	}
	if len(numbers) != len(v) {
		return PCRDigest{}, refuse("there is no PCR above %d", highestPCR)
	}
	policy, err := tpm2.NewPolicyCalculator(tpm2.TPMAlgSHA256)
	if err != nil {
		return PCRDigest{}, err
	}
	err = tpm2.PolicyPCR{
		PcrDigest: tpm2.TPM2BDigest{Buffer: values.Sum(nil)},
		Pcrs: tpm2.TPMLPCRSelection{PCRSelections: []tpm2.TPMSPCRSelection{
			{Hash: tpm2.TPMAlgSHA256, PCRSelect: tpm2.PCClientCompatible.PCRs(numbers...)},
		}},
	}.Update(policy)
	if err != nil {
		return PCRDigest{}, err
	}
	return ParsePCRDigest(hex.EncodeToString(policy.Hash().Digest))
}

// PCRDigest is the TPM's policy digest for a selection of PCRs and their values. The zero value means "none".
type PCRDigest struct{ hash pki.Fingerprint }

// ParsePCRDigest reads a digest in any form that a fingerprint may take.
func ParsePCRDigest(text string) (PCRDigest, error) {
	hash, err := pki.ParseFingerprint(text)
	if err != nil {
		return PCRDigest{}, fault.Usage.Errorf("not a digest of PCR values: %w", err).Code(fault.Malformed).
			Hint("the form is sha256:<64 hex digits>; `scout-hub agent requests` prints it")
	}
	return PCRDigest{hash}, nil
}

// IsZero reports whether there is no digest.
func (d PCRDigest) IsZero() bool { return d.hash.IsZero() }

// String returns sha256: and the digits, or nothing for the zero value.
func (d PCRDigest) String() string { return d.hash.String() }

// MarshalText implements encoding.TextMarshaler.
func (d PCRDigest) MarshalText() ([]byte, error) { return d.hash.MarshalText() }

// UnmarshalText implements encoding.TextUnmarshaler. Empty text is the zero value.
func (d *PCRDigest) UnmarshalText(text []byte) (err error) {
	if *d = (PCRDigest{}); len(text) > 0 {
		*d, err = ParsePCRDigest(string(text))
	}
	return err
}

// binds reports whether an object can be used only with these values. With userWithAuth, its password would do too.
func (d PCRDigest) binds(area []byte) bool {
	public, err := tpm2.Unmarshal[tpm2.TPMTPublic](area)
	return err == nil && !public.ObjectAttributes.UserWithAuth && public.NameAlg == tpm2.TPMAlgSHA256 &&
		hex.EncodeToString(public.AuthPolicy.Buffer) == d.hash.Hex()
}
