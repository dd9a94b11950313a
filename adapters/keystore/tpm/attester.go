package tpm

import (
	"context"
	"errors"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// answerTimeoutFactor extends the timeout, since the TPM may have to generate an RSA key.
const answerTimeoutFactor = 8

var _ ports.Attester = (*nativeKey)(nil)

// Evidence implements ports.Attester.
func (k *nativeKey) Evidence(ctx context.Context) (attest.Evidence, error) {
	return use(ctx, k.blob.config, k.timeout, func(tpm chip) (attest.Evidence, error) {
		cert, _, err := tpm.endorsement()
		if err != nil {
			return attest.Evidence{}, err
		}
		chain, err := tpm.intermediates()
		return attest.Evidence{EKCertificates: append([][]byte{cert.Raw}, chain...), KeyPublic: k.blob.Pubkey.Bytes()}, err
	})
}

// Answer implements ports.Attester.
func (k *nativeKey) Answer(ctx context.Context, challenge attest.Challenge) (attest.Proof, error) {
	return use(ctx, k.blob.config, answerTimeoutFactor*k.timeout, func(tpm chip) (attest.Proof, error) {
		key, _, err := tpm.load(k.blob)
		if err != nil {
			return "", err
		}
		secret, err := tpm.activate(key, challenge)
		switch {
		case errors.Is(err, tpm2.TPMRCBadAuth):
			return "", fault.KeyStore.Errorf("the TPM has an endorsement password, so it cannot be attested").
				Hint("remove it with `tpm2_changeauth -c e -p PASSWORD`")
		case errors.Is(err, tpm2.TPMRCIntegrity):
			return "", fault.KeyStore.Errorf("the TPM cannot open the challenge: it was made for another key or chip").Hint("try again")
		case err != nil:
			return "", err
		}
		return attest.Respond(challenge, secret), nil
	})
}

func (c chip) activate(key object, challenge attest.Challenge) ([]byte, error) {
	ek, err := c.endorsementKey()
	if err != nil {
		return nil, err
	}
	auth := tpm2.PasswordAuth(nil)
	if !ek.public.ObjectAttributes.UserWithAuth {
		auth = tpm2.Policy(tpm2.TPMAlgSHA256, nonceSize, func(tpm transport.TPM, session tpm2.TPMISHPolicy, nonce tpm2.TPM2BNonce) error {
			_, err := tpm2.PolicySecret{AuthHandle: tpm2.TPMRHEndorsement, PolicySession: session, NonceTPM: nonce}.Execute(tpm)
			return err
		})
	}
	opened, err := tpm2.ActivateCredential{
		ActivateHandle: key.NamedHandle,
		KeyHandle:      ek.with(auth),
		CredentialBlob: tpm2.TPM2BIDObject{Buffer: challenge.Credential},
		Secret:         tpm2.TPM2BEncryptedSecret{Buffer: challenge.EncryptedSecret},
	}.Execute(c)
	if err != nil {
		return nil, err
	}
	return opened.CertInfo.Buffer, nil
}

// endorsementKey returns the certified key: the persistent copy, or else a newly derived one.
func (c chip) endorsementKey() (object, error) {
	cert, handle, err := c.endorsement()
	if err != nil {
		return object{}, err
	}
	certified := func(ek object) bool {
		public, err := tpm2.Pub(ek.public)
		return err == nil && pki.SameKey(public, cert.PublicKey)
	}
	if ek, err := c.persistent(handle); err == nil && certified(ek) {
		return ek, nil
	}
	template, err := attest.EndorsementTemplate(cert.PublicKey)
	if err != nil {
		return object{}, err
	}
	ek, err := c.primary(tpm2.TPMRHEndorsement, template)
	if err == nil && !certified(ek) {
		err = fault.KeyStore.Errorf("the TPM's endorsement key is not the one in its certificate").
			Hint("get a new certificate from its manufacturer, or use a token made without --require-tpm")
	}
	return ek, err
}
