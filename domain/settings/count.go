package settings

import (
	"strconv"
	"strings"

	"cyphers.example/scout/domain/fault"
)

// Count describes a setting that is a number. All lists those that are times.
type Count struct {
	Name              Name
	Meaning           string
	Default, Min, Max int
}

// MaxCertificates describes Settings.MaxCertificates.
func MaxCertificates() Count {
	return Count{"max_certificates", "number of unexpired certificates past which an agent's rotations are slowed", 1000, 2, 1_000_000}
}

// Check refuses a value outside the setting's limits.
func (c Count) Check(value int) error {
	if value < c.Min || value > c.Max {
		return c.refuse(strconv.Itoa(value))
	}
	return nil
}

// Parse reads a value within the setting's limits.
func (c Count) Parse(text string) (int, error) {
	value, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil {
		return 0, c.refuse(strconv.Quote(text))
	}
	return value, c.Check(value)
}

func (c Count) refuse(value string) error {
	return fault.Usage.Errorf("%s cannot be %.80s", c.Name, value).Code(fault.Malformed).Hint("use a whole number from %d to %d", c.Min, c.Max)
}
