package tpm

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"iter"
	"time"

	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

var (
	_ ports.Attester   = (*nativeKey)(nil)
	_ ports.ChipProver = (*nativeKey)(nil)
	_ ports.ChipProver = (*sealedKey)(nil)
)

// attester proves one key by one endorsement key.
type attester struct {
	blob    blob
	timeout time.Duration
	// sealed is the public half of a sealed key, which the TPM does not know.
	sealed crypto.PublicKey
	ek     *endorsement
}

// Attesters implements ports.ChipProver.
func (k *nativeKey) Attesters(ctx context.Context, choice ports.EKChoice) iter.Seq2[ports.Attester, error] {
	return attester{blob: k.blob, timeout: k.timeout}.byEach(ctx, choice)
}

// Attesters implements ports.ChipProver.
func (k *sealedKey) Attesters(ctx context.Context, choice ports.EKChoice) iter.Seq2[ports.Attester, error] {
	return attester{blob: k.blob, timeout: k.timeout, sealed: k.Public()}.byEach(ctx, choice)
}

func (a attester) byEach(ctx context.Context, choice ports.EKChoice) iter.Seq2[ports.Attester, error] {
	return func(yield func(ports.Attester, error) bool) {
		search := endorsementSearch{config: a.blob.config, timeout: a.timeout, EKChoice: choice}
		for ek, err := range search.all(ctx) {
			if !yield(attester{a.blob, a.timeout, a.sealed, ek}, err) {
				return
			}
		}
	}
}

// Evidence implements ports.Attester, by the endorsement key that identifies the chip.
func (k *nativeKey) Evidence(ctx context.Context) (attest.Evidence, error) {
	a, err := k.firstAttester(ctx)
	if err != nil {
		return attest.Evidence{}, err
	}
	return a.Evidence(ctx)
}

// Answer implements ports.Attester.
func (k *nativeKey) Answer(ctx context.Context, challenge attest.Challenge) (attest.Proof, error) {
	a, err := k.firstAttester(ctx)
	if err != nil {
		return "", err
	}
	return a.Answer(ctx, challenge)
}

func (k *nativeKey) firstAttester(ctx context.Context) (attester, error) {
	ek, err := (&endorsementSearch{config: k.blob.config, timeout: k.timeout}).first(ctx)
	return attester{blob: k.blob, timeout: k.timeout, ek: ek}, err
}

// Evidence implements ports.Attester.
func (a attester) Evidence(context.Context) (e attest.Evidence, err error) {
	e.KeyPublic = a.blob.Pubkey.Bytes()
	for _, cert := range a.ek.chain {
		e.EKCertificates = append(e.EKCertificates, cert.Raw)
	}
	if len(a.ek.chain) == 0 {
		e.EKPublic, err = x509.MarshalPKIXPublicKey(a.ek.public)
	}
	if a.sealed != nil && err == nil {
		e.SealedKey, err = x509.MarshalPKIXPublicKey(a.sealed)
	}
	return e, err
}

// Answer implements ports.Attester.
func (a attester) Answer(ctx context.Context, challenge attest.Challenge) (attest.Proof, error) {
	secret, err := a.open(ctx, challenge)
	if err != nil {
		return "", err
	}
	return attest.Respond(challenge, secret), nil
}

// open returns a challenge's secret. That needs the key to load, and not to sign.
func (a attester) open(ctx context.Context, challenge attest.Challenge) ([]byte, error) {
	return use(ctx, a.blob.config, ekTimeoutFactor*a.timeout, func(tpm chip) ([]byte, error) {
		key, _, err := tpm.load(a.blob)
		if err != nil {
			return nil, err
		}
		secret, err := tpm.activate(key, a.ek, challenge)
		switch {
		case errors.Is(err, tpm2.TPMRCBadAuth):
			return nil, errEndorsementPassword
		case errors.Is(err, tpm2.TPMRCIntegrity):
			return nil, fault.KeyStore.Errorf("the TPM cannot open the challenge: it was made for another key or chip").Hint("try again")
		}
		return secret, err
	})
}

func (c chip) activate(key object, by *endorsement, challenge attest.Challenge) ([]byte, error) {
	kind, err := attest.KindOf(by.public)
	if err != nil {
		return nil, err
	}
	ek, err := by.saved.load(c, func() (object, error) { return c.endorsementKey(attest.ChipOf(by.public), kind) })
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
