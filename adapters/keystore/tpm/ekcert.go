package tpm

import (
	"bytes"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/attest"
)

// slot is one of the TCG's NV indexes for an endorsement certificate.
type slot struct {
	index tpm2.TPMHandle
	kind  attest.EKKind
}

// The first usable certificate identifies the TPM, so this order must never change.
var slots = []slot{
	{0x01c00002, attest.RSA2048},
	{0x01c0000a, attest.P256},
	{0x01c00016, attest.P384},
	{0x01c00012, attest.RSA2048},
	{0x01c00014, attest.P256},
	{0x01c0001c, attest.RSA3072},
}

// Some chips, Intel's among them, keep their intermediate CAs end to end in this range.
const firstChainIndex, lastChainIndex tpm2.TPMHandle = 0x01c00100, 0x01c001ff

// storedCertificates are the certificates in a chip's NV memory.
type storedCertificates struct {
	leaves, intermediates []*x509.Certificate
	// skipped says what is wrong with each slot that is filled and of no use.
	skipped []string
}

func (c chip) certificates() (stored storedCertificates, err error) {
	for _, slot := range slots {
		content, err := c.readNV(slot.index)
		if err != nil && !isRefusal(err) {
			return stored, err
		} else if err == nil && content == nil {
			continue
		}
		var cert *x509.Certificate
		if err == nil {
			cert, err = parseSlot(content)
		}
		if err != nil {
			stored.skipped = append(stored.skipped, fmt.Sprintf("the certificate at NV index %#x cannot be read: %v", slot.index, err))
			continue
		}
		stored.leaves = append(stored.leaves, cert)
	}
	stored.intermediates, err = c.intermediates()
	return stored, err
}

func parseSlot(content []byte) (*x509.Certificate, error) {
	// Older chips keep TPM 1.2's header: a tag, a type and a size, and on some a second tag.
	const headerSize = 5
	if len(content) > headerSize && bytes.HasPrefix(content, []byte{0x10, 0x01, 0x00}) {
		content = bytes.TrimPrefix(content[headerSize:], []byte{0x10, 0x02})
	}
	found := splitDER(content)
	if len(found) == 0 {
		return nil, errors.New("it is not DER")
	}
	cert, err := attest.ParseCertificate(found[0])
	if err == nil {
		_, err = attest.KindOf(cert.PublicKey)
	}
	return cert, err
}

// intermediates leaves out what cannot be read, since the Hub may have those CAs itself.
func (c chip) intermediates() (certs []*x509.Certificate, err error) {
	indexes, err := c.handles(firstChainIndex)
	if err != nil {
		return nil, err
	}
	var chain []byte
	for _, index := range indexes {
		if index > lastChainIndex {
			break
		}
		part, err := c.readOptionalNV(index)
		if err != nil {
			return nil, err
		}
		chain = append(chain, part...)
	}
	for _, der := range splitDER(chain) {
		if cert, err := attest.ParseCertificate(der); err == nil {
			certs = append(certs, cert)
		}
	}
	return certs, nil
}
