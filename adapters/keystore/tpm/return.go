package tpm

import (
	"context"
	"crypto"
	"encoding/hex"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

// ClaimReturn implements ports.ReturnProver.
func (k *nativeKey) ClaimReturn(ctx context.Context, known attest.Chip, old ports.KeyRef) (attest.ReturnClaim, ports.ReturnAnswerer, error) {
	return attester{blob: k.blob, timeout: k.timeout}.claimReturn(ctx, known, old)
}

// ClaimReturn implements ports.ReturnProver.
func (k *sealedKey) ClaimReturn(ctx context.Context, known attest.Chip, old ports.KeyRef) (attest.ReturnClaim, ports.ReturnAnswerer, error) {
	return attester{blob: k.blob, timeout: k.timeout, sealed: k.Public()}.claimReturn(ctx, known, old)
}

func (a attester) claimReturn(ctx context.Context, known attest.Chip, oldRef ports.KeyRef) (claim attest.ReturnClaim, _ ports.ReturnAnswerer, err error) {
	search := endorsementSearch{config: a.blob.config, timeout: a.timeout, EKChoice: ports.EKChoice{Known: known}}
	if a.ek, err = search.first(ctx); err != nil {
		return claim, nil, err
	}
	if claim.Evidence, err = a.Evidence(ctx); err != nil {
		return claim, nil, err
	}
	if claim.Values, err = use(ctx, a.blob.config, a.timeout, func(tpm chip) (attest.PCRValues, error) { return tpm.readPCRs(a.blob.pcrs) }); err != nil {
		return claim, nil, err
	}
	objects, signer := map[attest.Role]blob{attest.NewKey: a.blob}, a.blob
	if a.sealed != nil && len(a.blob.pcrs) > 0 {
		if signer, err = use(ctx, a.blob.config, a.timeout, func(tpm chip) (blob, error) { return tpm.createHelper(a.blob.config) }); err != nil {
			return claim, nil, err
		}
		objects[attest.HelperKey], claim.HelperPublic = signer, signer.Pubkey.Bytes()
	}
	old, err := decode(oldRef)
	if err != nil {
		return claim, nil, err
	}
	_, err = use(ctx, a.blob.config, a.timeout, func(tpm chip) (object, error) {
		key, _, err := tpm.load(old)
		return key, err
	})
	if err == nil {
		objects[attest.OldKey], claim.OldPublic, claim.OldSignature = old, old.Pubkey.Bytes(), old.signature
	} else if fault.CodeOf(err) == fault.DeviceUnavailable { // that must not pass for a cleared TPM
		return claim, nil, err
	}
	return claim, func(ctx context.Context, challenge attest.ReturnChallenge) (attest.ReturnAnswer, error) {
		return a.answerReturn(ctx, challenge, objects, signer)
	}, nil
}

func (a attester) answerReturn(ctx context.Context, challenge attest.ReturnChallenge, objects map[attest.Role]blob, signer blob) (answer attest.ReturnAnswer, err error) {
	answer = attest.ReturnAnswer{Expires: challenge.Expires, Secrets: map[attest.Role][]byte{}}
	for role, b := range objects {
		credential, asked := challenge.Credentials[role]
		if !asked {
			continue
		}
		// One object at a time, since a TPM has room for only three.
		if answer.Secrets[role], err = (attester{blob: b, timeout: a.timeout, ek: a.ek}).open(ctx, credential); err != nil {
			return answer, err
		}
	}
	if len(signer.pcrs) == 0 {
		return answer, nil
	}
	key := nativeKey{blob: signer, timeout: a.timeout}
	answer.Signature, err = key.sign(ctx, attest.ReturnDigest(answer.Secrets[attest.NewKey]), crypto.SHA256)
	return answer, err
}

// createHelper makes a key that signs under the present PCR values, which a sealed key cannot show by itself. Every
// TPM has P-256.
func (c chip) createHelper(cfg config) (blob, error) {
	return c.create(cfg, tpm2.TPMTPublic{
		Type:             tpm2.TPMAlgECC,
		ObjectAttributes: tpm2.TPMAObject{SensitiveDataOrigin: true, SignEncrypt: true},
		Parameters:       tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP256}),
	}, nil)
}

func (c chip) readPCRs(pcrs []uint) (attest.PCRValues, error) {
	values := attest.PCRValues{}
	for _, pcr := range pcrs {
		read, err := tpm2.PCRRead{PCRSelectionIn: selection(pcr)}.Execute(c)
		if err != nil {
			return nil, err
		}
		if len(read.PCRValues.Digests) == 0 {
			return nil, fault.KeyStore.Errorf("the TPM has no SHA-256 value for PCR %d", pcr).
				Hint("turn on the SHA-256 PCR bank in the firmware, or leave out pcrs")
		}
		values[pcr] = hex.EncodeToString(read.PCRValues.Digests[0].Buffer)
	}
	return values, nil
}
