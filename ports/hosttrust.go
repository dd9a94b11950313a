package ports

import (
	"context"
	"time"

	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/identity"
)

// HostTrustClient is an EnrollClient that can fetch the issuing CAs' bundle and CRLs.
type HostTrustClient interface {
	HostTrust(ctx context.Context) (hosttrust.Offer, error)
}

// HostTrustLink is a BrokerLink on which the Hub can send them. The handler must not block.
type HostTrustLink interface {
	ListenForHostTrust(onOffer func(hosttrust.Offer)) error
}

// HostTrustBus is a Bus that can send them. A message may be lost.
type HostTrustBus interface {
	OfferHostTrust(agent identity.AgentID, offer hosttrust.Offer) error
}

// HostTrustStore is a DataDir that keeps them.
type HostTrustStore interface {
	// LoadHostTrust is unverified, and zero if the file is missing or damaged.
	LoadHostTrust() hosttrust.Offer
	SaveHostTrust(hosttrust.Offer) error
}

// HostTrustExport hands them to other programs. Calls must not overlap.
type HostTrustExport interface {
	// WriteTrust switches the files, or for a zero Trust deletes them. InstallTrust also runs the reload command, if
	// that is set to follow them. Both write all that they can, even if they fail for a name that is taken.
	WriteTrust(hosttrust.Trust) error
	InstallTrust(context.Context, hosttrust.Trust) error
}

// HostExpiry tells how long hosts' certificates last.
type HostExpiry interface {
	// LastHostExpiry is the latest end of an unrevoked agent's certificate, or zero.
	LastHostExpiry(ctx context.Context) (time.Time, error)
}
