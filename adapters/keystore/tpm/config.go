package tpm

import (
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"cyphers.example/scout/domain/fault"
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
