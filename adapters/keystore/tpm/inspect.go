package tpm

import (
	"cmp"
	"context"
	"crypto/x509"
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
	// EKHash is zero only if the chip shows no endorsement key.
	EKHash attest.Chip `json:"ek_hash"`
	// EKIssuer is the CA to which the Hub's --tpm-roots must lead. It is empty without a certificate.
	EKIssuer string `json:"ek_issuer"`
	Modes    []Mode `json:"modes"`
	// Warnings say why a mode or attestation is not available.
	Warnings []string `json:"warnings"`
}

// Inspect describes the TPM that a key-store string names, by default the host's own.
// It changes nothing.
func Inspect(ctx context.Context, store ports.KeyStore) (Info, error) {
	return InspectWith(ctx, store, nil)
}

// InspectWith is Inspect for a TPM whose endorsement certificate is supplied.
func InspectWith(ctx context.Context, store ports.KeyStore, supplied []*x509.Certificate) (Info, error) {
	c, err := parseConfig(ports.KeyStore(cmp.Or(strings.TrimSpace(string(store)), "tpm")))
	if err != nil {
		return Info{}, err
	}
	info, err := use(ctx, c, device.Timeout, func(tpm chip) (Info, error) {
		info := Info{Device: c.device, Modes: []Mode{}, Warnings: []string{}}
		err := cmp.Or(info.readManufacturer(tpm), info.warn(info.readModes(tpm)))
		return info, err
	})
	if err != nil {
		return Info{}, err
	}
	err = info.warn(info.readEndorsement(ctx, &endorsementSearch{config: c, timeout: device.Timeout, EKChoice: ports.EKChoice{Supplied: supplied}}))
	return info, err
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
		i.Warnings = append(i.Warnings, "the TPM cannot make P-384 keys; it can seal one, which meets --require-tpm only with --allow-sealed")
	}
	i.Modes = append(i.Modes, Sealed)
	return err
}

func (i *Info) readEndorsement(ctx context.Context, search *endorsementSearch) error {
	ek, err := search.first(ctx)
	i.Warnings = append(i.Warnings, search.skipped...)
	if err != nil {
		return err
	}
	if i.EKHash = attest.ChipOf(ek.public); len(ek.chain) > 0 {
		i.EKIssuer = text.Printable(ek.chain[0].Issuer.String())
	} else {
		i.Warnings = append(i.Warnings, "the TPM has no endorsement certificate; give its manufacturer's with --ek-cert, or make its token with --ek-hash and --no-ek-cert")
	}
	return nil
}

// warn turns a lasting fault of the chip into a warning, and returns any other error.
func (i *Info) warn(err error) error {
	if fault.KindOf(err) != fault.KeyStore || fault.CodeOf(err) == fault.DeviceUnavailable {
		return err
	}
	i.Warnings = append(i.Warnings, err.Error()+"; "+fault.HintOf(err))
	return nil
}
