package client

import (
	"encoding/json"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/ports"
)

var _ ports.HostTrustLink = (*link)(nil)

func (l *link) ListenForHostTrust(onOffer func(hosttrust.Offer)) error {
	_, err := l.conn.Subscribe(l.subjects.HostTrust(), func(msg *nats.Msg) {
		var offer hosttrust.Offer
		if json.Unmarshal(msg.Data, &offer) == nil {
			onOffer(offer)
		}
	})
	return l.explain(err)
}
