package tpm

import (
	"context"
	"crypto/x509"
	"encoding/asn1"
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

// endorsementSlots are the TCG's handles for a certificate and its key. The first with a
// certificate identifies the TPM, so this order must never change.
var endorsementSlots = []struct{ certificate, key tpm2.TPMHandle }{
	{0x01c00002, 0x81010001}, // RSA 2048
	{0x01c0000a, 0x81010002}, // P-256
	{0x01c00016, 0x81010016}, // P-384
}

// Some chips, Intel's among them, keep their intermediate CAs end to end in this range.
const firstChainIndex, lastChainIndex tpm2.TPMHandle = 0x01c00100, 0x01c001ff

var errNoCertificate = fault.KeyStore.Errorf("the TPM holds no endorsement certificate, so it cannot be attested").
	Hint("get one from its manufacturer and write it to NV index 0x1c00002, or use a token made without --require-tpm")

// endorsement returns the chip's certificate, and the handle at which its key may be kept.
func (c chip) endorsement() (*x509.Certificate, tpm2.TPMHandle, error) {
	for _, slot := range endorsementSlots {
		content, err := c.readNV(slot.certificate)
		if err != nil {
			return nil, 0, err
		}
		if found := splitDER(content); len(found) > 0 {
			cert, err := x509.ParseCertificate(found[0])
			if err != nil {
				return nil, 0, fault.KeyStore.Errorf("the TPM's endorsement certificate is malformed: %w", err).
					Hint("use a token made without --require-tpm")
			}
			return cert, slot.key, nil
		}
	}
	return nil, 0, errNoCertificate
}

func (c chip) intermediates() ([][]byte, error) {
	indexes, err := c.handles(firstChainIndex)
	if err != nil {
		return nil, err
	}
	var chain []byte
	for _, index := range indexes {
		if index > lastChainIndex {
			break
		}
		part, err := c.readNV(index)
		if err != nil {
			return nil, err
		}
		chain = append(chain, part...)
	}
	return splitDER(chain), nil
}

// splitDER returns the sequences at the start of content, without the padding after them.
func splitDER(content []byte) (sequences [][]byte) {
	for {
		var value asn1.RawValue
		rest, err := asn1.Unmarshal(content, &value)
		if err != nil || value.Tag != asn1.TagSequence {
			return sequences
		}
		sequences, content = append(sequences, value.FullBytes), rest
	}
}

// readNV returns nothing for an absent or unwritten index. It uses the index's own
// authorization, which needs no owner password.
func (c chip) readNV(index tpm2.TPMHandle) ([]byte, error) {
	const chunk = 512 // every TPM's buffer holds this much
	found, err := tpm2.NVReadPublic{NVIndex: index}.Execute(c)
	if errors.Is(err, tpm2.TPMRCHandle) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	public, err := found.NVPublic.Contents()
	if err != nil || !public.Attributes.Written {
		return nil, err
	}
	handle := tpm2.NamedHandle{Handle: index, Name: found.NVName}
	var content []byte
	for offset := 0; offset < int(public.DataSize); offset += chunk {
		size := min(chunk, int(public.DataSize)-offset)
		read, err := tpm2.NVRead{AuthHandle: handle, NVIndex: handle, Size: uint16(size), Offset: uint16(offset)}.Execute(c)
		if err != nil {
			return nil, err
		}
		content = append(content, read.Data.Buffer...)
	}
	return content, nil
}
