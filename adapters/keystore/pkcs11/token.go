//go:build cgo

package pkcs11

import (
	"slices"
	"strconv"
	"strings"

	"github.com/ThalesGroup/crypto11"
	p11 "github.com/miekg/pkcs11"

	"cyphers.example/scout/adapters/keystore/internal/device"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// token is a logged-in connection. It lasts until its module restarts.
type token struct {
	*crypto11.Context
	library *p11.Ctx
	slot    uint
	pin     pin
}

func (m *module) connect(p location, s Store) (*token, error) {
	slots, err := m.slots()
	if err != nil {
		return nil, err
	}
	slot, err := p.pick(slots)
	if err != nil {
		return nil, err
	}
	info := slots[slot]
	pin, err := readPIN(p.pinFile)
	if err != nil {
		return nil, err
	}
	try := attempt{info.Label, info.SerialNumber, pin}
	if err := m.mayLogIn(p, try, info.Flags, s); err != nil {
		return nil, err
	}
	for _, other := range m.tokens {
		if other.slot == slot && other.pin.secret != pin.secret {
			return nil, fault.KeyStore.Errorf("%s is logged in with another PIN than the one in %s", p.name(), p.pinFile).
				Hint("give every URI of one token the same pin-source")
		}
	}
	connection, err := crypto11.Configure(&crypto11.Config{
		Path: m.path, SlotNumber: new(int(slot)), Pin: pin.secret,
		MaxSessions: sessionsFor(info), PoolWaitTimeout: device.Timeout,
	})
	if isPINError(err) {
		m.rejected[try] = true
		s.recordRejection(p, try)
		return nil, errRejected(p)
	} else if err != nil {
		return nil, err
	}
	return &token{connection, m.library, slot, pin}, nil
}

// sessionsFor leaves a small token one session for List and Delete. crypto11 needs two.
func sessionsFor(info p11.TokenInfo) int {
	if most := info.MaxRwSessionCount; most != p11.CK_EFFECTIVELY_INFINITE && most <= maxCalls+1 {
		return max(int(most)-1, 2)
	}
	return maxCalls + 1
}

// pick finds the one token that matches. Given several, crypto11 would take the first.
func (p location) pick(slots map[uint]p11.TokenInfo) (uint, error) {
	fits := func(want, have string) bool { return want == "" || want == have }
	var slot uint
	var serials []string
	for id, info := range slots {
		if fits(p.label, info.Label) && fits(p.serial, info.SerialNumber) && fits(p.manufacturer, info.ManufacturerID) &&
			fits(p.model, info.Model) && fits(p.slot, strconv.FormatUint(uint64(id), 10)) {
			slot, serials = id, append(serials, text.Printable(info.SerialNumber))
		}
	}
	switch len(serials) {
	case 0:
		return 0, fault.KeyStore.Errorf("%s is not present", p.name()).Code(fault.DeviceUnavailable).
			Hint("put it back, or compare with `pkcs11-tool --module %s --list-slots`", text.ShellWord(p.module))
	case 1:
		return slot, nil
	}
	slices.Sort(serials)
	return 0, fault.KeyStore.Errorf("%s is ambiguous: %d tokens match, with the serials %s", p.name(), len(serials), strings.Join(serials, ", ")).
		Hint("remove or relabel the others, or add ;serial=SERIAL to the URI")
}
