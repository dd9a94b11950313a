package attest

import (
	"encoding/json"
	"strconv"
	"strings"

	"cyphers.example/scout/domain/fault"
)

const highestPCR = 23

// PCRs is the selection of PCRs that a key is bound to. The zero value selects none. In JSON it is a list of numbers.
type PCRs uint32

// ParsePCRs reads numbers with commas or spaces between them.
func ParsePCRs(text string) (selection PCRs, err error) {
	for _, number := range strings.Fields(strings.ReplaceAll(text, ",", " ")) {
		pcr, err := strconv.ParseUint(number, 10, 8)
		if err != nil || pcr > highestPCR {
			return 0, fault.Usage.Errorf("a PCR is a number from 0 to %d, not %.20q", highestPCR, number).Code(fault.Malformed)
		}
		selection |= 1 << pcr
	}
	return selection, nil
}

// List returns the numbers in order.
func (p PCRs) List() (numbers []uint) {
	for pcr := range uint(highestPCR + 1) {
		if p&(1<<pcr) != 0 {
			numbers = append(numbers, pcr)
		}
	}
	return numbers
}

// String returns the selection as a key-store string has it, such as 0,7.
func (p PCRs) String() string {
	var numbers []string
	for _, pcr := range p.List() {
		numbers = append(numbers, strconv.Itoa(int(pcr)))
	}
	return strings.Join(numbers, ",")
}

// MarshalJSON implements json.Marshaler.
func (p PCRs) MarshalJSON() ([]byte, error) { return []byte("[" + p.String() + "]"), nil }

// UnmarshalJSON implements json.Unmarshaler.
func (p *PCRs) UnmarshalJSON(list []byte) error {
	var numbers []uint
	if err := json.Unmarshal(list, &numbers); err != nil {
		return err
	}
	*p = 0
	for _, pcr := range numbers {
		if pcr > highestPCR {
			return fault.Usage.Errorf("there is no PCR %d", pcr).Code(fault.Malformed)
		}
		*p |= 1 << pcr
	}
	return nil
}
