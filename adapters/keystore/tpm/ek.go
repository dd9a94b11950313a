package tpm

import (
	"errors"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/attest"
)

// The TCG's handles for persistent endorsement keys, and its first NV index of the high range.
const (
	firstPersistentEK, lastPersistentEK tpm2.TPMHandle = 0x81010000, 0x810100ff
	firstHighIndex                      tpm2.TPMHandle = 0x01c00012
)

// anyKind searches among all kinds of endorsement key.
const anyKind attest.EKKind = 0

var errNoSuchEK = errors.New("the TPM has no such endorsement key")

func (o object) chip() attest.Chip {
	public, err := tpm2.Pub(o.public)
	if err != nil {
		return attest.Chip{}
	}
	return attest.ChipOf(public)
}

// endorsementKey returns the key with the wanted hash: a persistent copy, or else a newly derived one. With no hash
// it derives the first that the chip can. It takes no persistent key then, since the owner may put any key there.
func (c chip) endorsementKey(wanted attest.Chip, kind attest.EKKind) (object, error) {
	if !wanted.IsZero() {
		if ek, err := c.persistentEK(wanted); !errors.Is(err, errNoSuchEK) {
			return ek, err
		}
	}
	for _, slot := range slots {
		if kind != anyKind && kind != slot.kind {
			continue
		}
		templates, err := c.templates(slot)
		if err != nil {
			return object{}, err
		}
		for _, template := range templates {
			ek, err := c.primary(tpm2.TPMRHEndorsement, template)
			if isUnsupported(err) {
				continue
			} else if err != nil || wanted.IsZero() || ek.chip() == wanted {
				return ek, err
			}
			if _, err := (tpm2.FlushContext{FlushHandle: ek.Handle}).Execute(c); err != nil {
				return object{}, err
			}
		}
	}
	return object{}, errNoSuchEK
}

// isUnsupported reports whether the TPM refused a parameter, as it does a kind of key that it lacks.
func isUnsupported(err error) bool {
	_, refused := errors.AsType[tpm2.TPMFmt1Error](err)
	return refused && !errors.Is(err, tpm2.TPMRCBadAuth) && !errors.Is(err, tpm2.TPMRCHierarchy)
}

func (c chip) persistentEK(wanted attest.Chip) (object, error) {
	handles, err := c.handles(firstPersistentEK)
	if err != nil {
		return object{}, err
	}
	for _, handle := range handles {
		if handle > lastPersistentEK {
			break
		}
		if ek, err := c.persistent(handle); err != nil && !isRefusal(err) || err == nil && ek.chip() == wanted {
			return ek, err
		}
	}
	return object{}, errNoSuchEK
}

// templates returns the template that the manufacturer stored for a slot, if any, and then the TCG's. In the low
// range a nonce and a template follow the certificate's index, and in the high range a template alone.
func (c chip) templates(s slot) ([]tpm2.TPMTPublic, error) {
	standard, templateIndex := s.kind.HighRangeTemplate(), s.index+1
	var nonce []byte
	if s.index < firstHighIndex {
		var err error
		if nonce, err = c.readOptionalNV(s.index + 1); err != nil {
			return nil, err
		}
		standard, templateIndex = s.kind.Template(), s.index+2
	}
	stored, err := c.readOptionalNV(templateIndex)
	if err != nil {
		return nil, err
	}
	own, err := tpm2.Unmarshal[tpm2.TPMTPublic](stored)
	switch {
	case err == nil && own.Type == standard.Type:
		return []tpm2.TPMTPublic{withNonce(*own, nonce), standard}, nil
	case nonce != nil:
		return []tpm2.TPMTPublic{withNonce(standard, nonce), standard}, nil
	}
	return []tpm2.TPMTPublic{standard}, nil
}

// withNonce pads the nonce with zeros to the size of a low-range key, as the EK Credential Profile says.
func withNonce(template tpm2.TPMTPublic, nonce []byte) tpm2.TPMTPublic {
	padded := func(size int) []byte { return append(nonce, make([]byte, size)...)[:size] }
	switch {
	case nonce == nil:
	case template.Type == tpm2.TPMAlgRSA:
		template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgRSA, &tpm2.TPM2BPublicKeyRSA{Buffer: padded(256)})
	default:
		template.Unique = tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{
			X: tpm2.TPM2BECCParameter{Buffer: padded(32)}, Y: tpm2.TPM2BECCParameter{Buffer: make([]byte, 32)},
		})
	}
	return template
}
