package control

import (
	"context"
	"time"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
)

// doctorLimit leaves time for a device and every port to stay silent.
const doctorLimit = 90 * time.Second

// Hub is the caller's settings for reaching the Hub. Any may be empty.
type Hub struct {
	URL     string      `json:"url"`
	Brokers []string    `json:"brokers"`
	Pins    policy.Pins `json:"pins"`
}

// Doctor is a Scout that can also test its links.
type Doctor interface {
	Diagnose(ctx context.Context, hub Hub) message.Diagnosis
}

// Doctor has the running Scout test its links, since only it has the service's user, sandbox and proxy.
func (c Client) Doctor(ctx context.Context, hub Hub) (message.Diagnosis, error) {
	if _, err := c.Status(ctx); err != nil { // finds one that hangs sooner
		return message.Diagnosis{}, err
	}
	said, err := c.exchange(ctx, request{Verb: doctor, Hub: hub, Timeout: doctorLimit})
	return said.Diagnosis, err
}
