package pki

import (
	"crypto/rand"
	"crypto/x509"
	"encoding/binary"
	"encoding/hex"
	"math/big"
	"regexp"
	"strings"

	"cyphers.example/scout/domain/fault"
)

// Generation orders one agent's certificates. A restored Hub, which has lost some of
// their records, reads it from the certificate itself. It has 48 bits.
type Generation int64

// Serial is a certificate's serial number. The zero value means "none".
//
// Ours have 16 bytes: a marker that fixes the length, 6 of generation and 9 at random.
type Serial struct{ bytes string }

const (
	serialSize   = 16
	serialMarker = 0x40
)

// NewSerial makes a random serial that carries a generation.
func NewSerial(generation Generation) Serial {
	var serial [serialSize]byte
	binary.BigEndian.PutUint64(serial[:], uint64(generation)<<8)
	serial[0] = serialMarker
	_, _ = rand.Read(serial[7:]) // never fails
	return Serial{string(serial[:])}
}

// SerialOf returns a certificate's serial.
func SerialOf(cert *x509.Certificate) Serial { return serialFromInt(cert.SerialNumber) }

// serialFromInt converts a serial as X.509 and OCSP carry it.
func serialFromInt(number *big.Int) Serial {
	if number.Sign() < 0 {
		return Serial{}
	}
	return Serial{string(number.Bytes())}
}

var serialDigits = regexp.MustCompile(`^(?:serial=|0x)?([0-9a-f]{1,40})$`)

// ParseSerial reads a serial in hex, as this project or openssl prints it.
func ParseSerial(text string) (Serial, error) {
	match := serialDigits.FindStringSubmatch(withoutSeparators(strings.ToLower(text)))
	if match == nil {
		return Serial{}, fault.Usage.Errorf("%.80q is not a serial number", text).
			Hint("give it in hex, as `openssl x509 -noout -serial` prints it")
	}
	number, _ := new(big.Int).SetString(match[1], 16)
	return serialFromInt(number), nil
}

// Generation returns the generation, or 0 for a serial that is not in our form.
func (s Serial) Generation() Generation {
	if len(s.bytes) != serialSize || s.bytes[0] != serialMarker {
		return 0
	}
	return Generation(binary.BigEndian.Uint64([]byte(s.bytes)) << 8 >> 16)
}

// Spread is a number in [0, 1) taken from the serial's random end. It gives each
// certificate its own rotation time, which survives a restart without being stored.
func (s Serial) Spread() float64 {
	var tail [4]byte
	copy(tail[:], s.bytes[max(len(s.bytes)-len(tail), 0):])
	return float64(binary.BigEndian.Uint32(tail[:])) / (1 << 32)
}

// Int returns the serial as X.509 carries it.
func (s Serial) Int() *big.Int { return new(big.Int).SetBytes([]byte(s.bytes)) }

// IsZero reports whether there is no serial.
func (s Serial) IsZero() bool { return s == Serial{} }

// String returns lower-case hex, or nothing for the zero value.
func (s Serial) String() string { return hex.EncodeToString([]byte(s.bytes)) }

// MarshalText implements encoding.TextMarshaler.
func (s Serial) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler. Empty text is the zero value.
func (s *Serial) UnmarshalText(text []byte) (err error) {
	if len(text) == 0 {
		*s = Serial{}
		return nil
	}
	*s, err = ParseSerial(string(text))
	return err
}
