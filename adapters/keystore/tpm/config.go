package tpm

import (
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	keyfile "github.com/foxboron/go-tpm-keyfiles"
	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

const (
	defaultDevice = "/dev/tpmrm0"
	highestPCR    = 23
)

// Mode is how a TPM holds a key.
type Mode string

// The modes, as a key-store string spells them.
const (
	Native Mode = "native" // made inside the chip, which does the signing
	Sealed Mode = "sealed" // made outside, and kept encrypted by the chip
)

// config is a parsed key-store string.
type config struct {
	device string
	mode   Mode
	pcrs   []uint
}

// Seals reports whether a key-store string names a TPM in sealed mode.
func Seals(store ports.KeyStore) bool {
	c, err := parseConfig(store)
	return err == nil && c.mode == Sealed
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
		if c.mode = Mode(value); c.mode != Native && c.mode != Sealed {
			return badConfig("the TPM's mode is native or sealed, not %q", value)
		}
	case "pcrs":
		// A plus sign, which systemd puts between PCRs, arrives as a space.
		for _, number := range strings.Fields(strings.ReplaceAll(value, ",", " ")) {
			pcr, err := strconv.ParseUint(number, 10, 8)
			if err != nil || pcr > highestPCR {
				return badConfig("a PCR is a number from 0 to %d, not %q", highestPCR, number)
			}
			c.pcrs = append(c.pcrs, uint(pcr))
		}
		if len(c.pcrs) == 0 {
			return badConfig("pcrs names no PCR")
		}
		slices.Sort(c.pcrs)
		c.pcrs = slices.Compact(c.pcrs)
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
		options = append(options, "pcrs="+c.pcrList())
	}
	if len(options) == 0 {
		return "tpm"
	}
	return ports.KeyStore("tpm:?" + strings.Join(options, "&"))
}

func (c config) pcrList() string {
	numbers := make([]string, len(c.pcrs))
	for i, pcr := range c.pcrs {
		numbers[i] = strconv.Itoa(int(pcr))
	}
	return strings.Join(numbers, ",")
}

// storeLine starts the line above the PEM block that holds the key-store string. The
// format has fields for a description and a policy, but tpm2-tools refuses a file with either.
const storeLine = "Key-Store:"

// blob is a key file: an object that only one TPM can load, and how to reach that TPM.
type blob struct {
	config
	*keyfile.TPMKey
}

func (b blob) encode() ports.KeyRef {
	return append([]byte(storeLine+" "+string(b.store())+"\n"), b.Bytes()...)
}

// decode reads a key file. One from another program has no store line, and means the default device.
func decode(ref ports.KeyRef) (blob, error) {
	store := "tpm"
	var plain strings.Builder
	for line := range strings.Lines(string(text.Decode(ref))) {
		line = strings.TrimSpace(line)
		if value, ok := strings.CutPrefix(line, storeLine); ok {
			store = strings.TrimSpace(value)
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
	return blob{c, key}, nil
}

func damaged(err error) error {
	return fault.LocalState.Errorf("the TPM key file is damaged: %w", err).Hint("restore the file from a backup")
}
