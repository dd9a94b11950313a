package statedir

import (
	"encoding/json"

	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/ports"
)

// hostTrustFile is no part of the identity: if it is lost or damaged, Scout fetches it again.
const hostTrustFile = ".host-trust"

var _ ports.HostTrustStore = (*Dir)(nil)

// SaveHostTrust implements ports.HostTrustStore.
func (d *Dir) SaveHostTrust(offer hosttrust.Offer) error {
	content, _ := json.Marshal(offer) // text and numbers always encode
	return d.writeRecord(hostTrustFile, content)
}

// LoadHostTrust implements ports.HostTrustStore.
func (d *Dir) LoadHostTrust() (offer hosttrust.Offer) {
	if content, _ := d.read(hostTrustFile); json.Unmarshal(content, &offer) != nil {
		return hosttrust.Offer{}
	}
	return offer
}
