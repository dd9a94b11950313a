package tpm

import (
	"encoding/asn1"
	"errors"

	"github.com/google/go-tpm/tpm2"
)

// isRefusal reports whether the TPM answered with a no that a second try would not change.
func isRefusal(err error) bool {
	status, answered := errors.AsType[tpm2.TPMRC](err)
	return answered && !status.IsWarning()
}

// readNV returns nothing for an absent or unwritten index. It prefers the index's own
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
	reader := handle
	if !public.Attributes.AuthRead {
		reader = tpm2.NamedHandle{Handle: tpm2.TPMRHOwner, Name: tpm2.HandleName(tpm2.TPMRHOwner)}
	}
	var content []byte
	for offset := 0; offset < int(public.DataSize); offset += chunk {
		size := min(chunk, int(public.DataSize)-offset)
		read, err := tpm2.NVRead{AuthHandle: reader, NVIndex: handle, Size: uint16(size), Offset: uint16(offset)}.Execute(c)
		if err != nil {
			return nil, err
		}
		content = append(content, read.Data.Buffer...)
	}
	return content, nil
}

// readOptionalNV is readNV, for which an index that cannot be read is as good as absent.
func (c chip) readOptionalNV(index tpm2.TPMHandle) ([]byte, error) {
	content, err := c.readNV(index)
	if isRefusal(err) {
		return nil, nil
	}
	return content, err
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
