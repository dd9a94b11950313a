package tpm

import (
	"encoding/base64"
	"net/url"
	"path/filepath"
	"strings"

	keyfile "github.com/foxboron/go-tpm-keyfiles"
	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

const defaultDevice = "/dev/tpmrm0"

// Mode is how a TPM holds a key.
type Mode string

// The modes, as a key-store string spells them.
const (
	Native Mode = "native" // made inside the chip, which does the signing
	Sealed Mode = "sealed" // made outside, and kept encrypted by the chip
	auto   Mode = "auto"   // Native if the chip has P-384, and otherwise Sealed
)

// config is a parsed key-store string.
type config struct {
	device    string
	mode      Mode
	selection attest.PCRs
	pcrs      []uint // the selection's numbers
}

// Seals reports whether a key-store string names a TPM in sealed mode.
func Seals(store ports.KeyStore) bool {
	c, err := parseConfig(store)
	return err == nil && c.mode == Sealed
}

// OnDeviceOf gives a TPM store that names no device the one that an old key is on. The Hub cannot put it in the
// recovery line that it prints. Any other store is returned as it is.
func OnDeviceOf(old ports.KeyRef, store ports.KeyStore) ports.KeyStore {
	c, err := parseConfig(store)
	if err != nil || strings.Contains(string(store), "device=") {
		return store
	}
	b, err := decode(old)
	if err != nil {
		return store
	}
	c.device = b.device
	return c.store()
}

func parseConfig(store ports.KeyStore) (config, error) {
	c := config{device: defaultDevice, mode: Native}
	scheme, query, _ := strings.Cut(string(store), "?")
	options, err := url.ParseQuery(query)
	if err != nil || strings.TrimSuffix(scheme, ":") != "tpm" {
		return c, badConfig("the TPM key store is malformed")
	}
	for name, values := range options {
		if len(values) > 1 {
			return c, badConfig("the TPM key store gives %q twice", name)
		}
		if err := c.set(name, values[0]); err != nil {
			return c, err
		}
	}
	return c, nil
}

func (c *config) set(name, value string) error {
	switch name {
	case "device":
		if c.device = value; !filepath.IsAbs(value) {
			return badConfig("the TPM's device %q is not an absolute path", value)
		}
	case "mode":
		if c.mode = Mode(value); c.mode != Native && c.mode != Sealed && c.mode != auto {
			return badConfig("the TPM's mode is native, sealed or auto, not %q", value)
		}
	case "pcrs":
		// A plus sign, which systemd puts between PCRs, arrives as a space.
		pcrs, err := attest.ParsePCRs(value)
		if err != nil {
			return badConfig("%v", err)
		}
		if c.pcrs, c.selection = pcrs.List(), pcrs; pcrs == 0 {
			return badConfig("pcrs names no PCR")
		}
	default:
		return badConfig("the TPM key store has no option %q", name)
	}
	return nil
}

func badConfig(format string, args ...any) error {
	return fault.Usage.Errorf(format, args...).Hint("the form is tpm, or tpm:?device=/dev/tpmrm0&mode=sealed&pcrs=0,7 with any of those options")
}

// store returns the canonical key-store string, without defaults.
func (c config) store() ports.KeyStore {
	var options []string
	if c.device != defaultDevice {
		options = append(options, "device="+strings.ReplaceAll(url.QueryEscape(c.device), "%2F", "/"))
	}
	if c.mode != Native {
		options = append(options, "mode="+string(c.mode))
	}
	if len(c.pcrs) > 0 {
		options = append(options, "pcrs="+c.selection.String())
	}
	if len(options) == 0 {
		return "tpm"
	}
	return ports.KeyStore("tpm:?" + strings.Join(options, "&"))
}

// storeLine starts the line above the PEM block that holds the key-store string. The
// format has fields for a description and a policy, but tpm2-tools refuses a file with either.
const storeLine = "Key-Store:"

// signatureLine starts the line that holds a blob's signature.
const signatureLine = "Object-Signature:"

// blob is a key file: an object that only one TPM can load, and how to reach that TPM.
type blob struct {
	config
	*keyfile.TPMKey
	// signature is a sealed key's, of the object that holds it. It still shows that once the PCRs have changed.
	signature []byte
}

func (b blob) encode() ports.KeyRef {
	lines := storeLine + " " + string(b.store()) + "\n"
	if len(b.signature) > 0 {
		lines += signatureLine + " " + base64.StdEncoding.EncodeToString(b.signature) + "\n"
	}
	return append([]byte(lines), b.Bytes()...)
}

// decode reads a key file. One from another program has no store line, and means the default device.
func decode(ref ports.KeyRef) (blob, error) {
	store := "tpm"
	var plain strings.Builder
	var signature []byte
	for line := range strings.Lines(string(text.Decode(ref))) {
		line = strings.TrimSpace(line)
		if value, ok := strings.CutPrefix(line, storeLine); ok {
			store = strings.TrimSpace(value)
		} else if value, ok := strings.CutPrefix(line, signatureLine); ok {
			signature, _ = base64.StdEncoding.DecodeString(strings.TrimSpace(value)) // the key works without it
		} else if plain.Len() > 0 || strings.HasPrefix(line, "-----BEGIN TSS2") {
			plain.WriteString(line + "\n")
		}
	}
	c, err := parseConfig(ports.KeyStore(store))
	if err != nil {
		return blob{}, damaged(err)
	}
	key, err := keyfile.Decode([]byte(plain.String()))
	if err != nil {
		return blob{}, damaged(err)
	}
	public, err := key.Pubkey.Contents()
	if err != nil {
		return blob{}, damaged(err)
	}
	c.mode = Native
	if public.Type == tpm2.TPMAlgKeyedHash {
		c.mode = Sealed
	} else if _, err := tpm2.Pub(*public); err != nil {
		return blob{}, damaged(err)
	}
	switch {
	case !key.EmptyAuth || len(key.Secret.Buffer) > 0:
		// Trying an empty password would count towards the TPM's lockout.
		return blob{}, fault.LocalState.Errorf("the TPM key needs a password or an import step").
			Hint("give a loadable key that has no password")
	case !public.ObjectAttributes.UserWithAuth && len(c.pcrs) == 0:
		return blob{}, fault.LocalState.Errorf("the TPM key has a policy, and its file names no PCRs").
			Hint("put back its first line, such as %s tpm:?pcrs=7", storeLine)
	}
	return blob{c, key, signature}, nil
}

func damaged(err error) error {
	return fault.LocalState.Errorf("the TPM key file is damaged: %w", err).Hint("restore the file from a backup")
}
