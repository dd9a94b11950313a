package tpm

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"strings"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/adapters/keystore/internal/device"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

// Info describes a TPM. Its text is safe to print.
type Info struct {
	Device       string `json:"device"`
	Manufacturer string `json:"manufacturer"`
	// EKHash is zero for a chip with no endorsement certificate.
	EKHash attest.Chip `json:"ek_hash"`
	// EKIssuer is the CA to which the Hub's --tpm-roots must lead.
	EKIssuer string `json:"ek_issuer"`
	Modes    []Mode `json:"modes"`
	// Warnings say why a mode or attestation is not available.
	Warnings []string `json:"warnings"`
}

// Inspect describes the TPM that a key-store string names, by default the host's own.
// It changes nothing.
func Inspect(ctx context.Context, store ports.KeyStore) (Info, error) {
	c, err := parseConfig(ports.KeyStore(cmp.Or(strings.TrimSpace(string(store)), "tpm")))
	if err != nil {
		return Info{}, err
	}
	return use(ctx, c, device.Timeout, func(tpm chip) (Info, error) {
		info := Info{Device: c.device, Modes: []Mode{}, Warnings: []string{}}
		for _, read := range []func(chip) error{info.readManufacturer, info.readModes, info.readEndorsement} {
			if err := read(tpm); fault.KindOf(err) == fault.KeyStore {
				info.Warnings = append(info.Warnings, err.Error()+"; "+fault.HintOf(err))
			} else if err != nil {
				return Info{}, err
			}
		}
		return info, nil
	})
}

func (i *Info) readManufacturer(tpm chip) error {
	reply, err := tpm2.GetCapability{Capability: tpm2.TPMCapTPMProperties, Property: uint32(tpm2.TPMPTManufacturer), PropertyCount: 1}.Execute(tpm)
	if err != nil {
		return err
	}
	list, err := reply.CapabilityData.Data.TPMProperties()
	if err != nil || len(list.TPMProperty) == 0 {
		return errors.New("it names no manufacturer")
	}
	letters := binary.BigEndian.AppendUint32(nil, list.TPMProperty[0].Value)
	i.Manufacturer = text.Printable(strings.TrimRight(string(letters), "\x00 "))
	return nil
}

func (i *Info) readModes(tpm chip) error {
	if _, err := tpm.parent(tpm2.TPMRHOwner); err != nil {
		return err
	}
	native, err := tpm.hasP384()
	if native {
		i.Modes = append(i.Modes, Native)
	} else {
		i.Warnings = append(i.Warnings, "the TPM cannot make P-384 keys; it can seal one, but a sealed key cannot be attested")
	}
	i.Modes = append(i.Modes, Sealed)
	return err
}

func (i *Info) readEndorsement(tpm chip) error {
	cert, _, err := tpm.endorsement()
	if err == nil {
		i.EKHash, i.EKIssuer = attest.ChipOf(cert.PublicKey), text.Printable(cert.Issuer.String())
	}
	return err
}
