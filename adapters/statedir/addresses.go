package statedir

import (
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// addressesFile is no part of the identity: if it is lost or damaged, the Hub sends the lists again.
const addressesFile = ".addresses"

var _ ports.AddressSaver = (*Dir)(nil)

// SaveAddresses implements ports.AddressSaver.
func (d *Dir) SaveAddresses(lists []policy.SignedAddresses) error {
	if err := d.checkNotTaken(); err != nil {
		return err
	}
	err := writeRecord(d, addressesFile, lists)
	if err == nil && d.stored != nil {
		d.remember(d.stored.fileSet)
	}
	return err
}

func (d *Dir) readAddresses() []policy.SignedAddresses {
	lists, _ := readRecord[[]policy.SignedAddresses](d, addressesFile)
	return lists
}
