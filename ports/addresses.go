package ports

import "cyphers.example/scout/domain/policy"

// AddressSaver is a DataDir that keeps the Hubs' address lists. Load returns them with the identity.
type AddressSaver interface {
	SaveAddresses([]policy.SignedAddresses) error
}
