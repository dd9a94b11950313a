package tpm

import (
	"crypto/x509"
	"encoding/asn1"
	"errors"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/fault"
)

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
