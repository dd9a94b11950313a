package statedir

import (
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// receiptFile is no part of the identity: if it is lost or damaged, Scout fetches it again.
const receiptFile = ".receipt"

var _ ports.ReceiptSaver = (*Dir)(nil)

// SaveReceipt implements ports.ReceiptSaver.
func (d *Dir) SaveReceipt(receipt policy.SignedReceipt) error {
	return d.writeRecord(receiptFile, []byte(receipt))
}

// writeRecord replaces a file that Restore puts back too.
func (d *Dir) writeRecord(name string, content []byte) error {
	if err := d.checkNotTaken(); err != nil {
		return err
	}
	err := d.write(name, content)
	if err == nil && d.stored != nil {
		d.remember(d.stored.fileSet)
	}
	return err
}

func (d *Dir) readReceipt() policy.SignedReceipt {
	content, _ := d.read(receiptFile)
	return policy.SignedReceipt(content)
}
