package wire

import (
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

// The routes for signing keys and the workloads' bundle.
var (
	ListKeys   = Call[None, []ca.ListedKey](get("/v1/keys", auth.ReadFleet))
	PrepareKey = Call[NextKey, []ca.ListedKey](post("/v1/keys/prepare", auth.Administer))
	SwitchKey  = Call[KeySwitch, []ca.ListedKey](post("/v1/keys/switch", auth.Administer))
	RetireKey  = Call[KeyRetirement, []ca.ListedKey](post("/v1/keys/retire", auth.Administer))

	ShowBundle = Call[None, workload.Published](get("/v1/bundle", auth.ReadFleet))
)

// NextKey says where to make a workload CA or a token key, or else is a company's CA.
type NextKey struct {
	Purpose ca.Purpose `json:"purpose"`
	NewKey
	NextCA
}

// KeySwitch picks the purpose whose prepared key becomes current.
type KeySwitch struct {
	Purpose ca.Purpose `json:"purpose"`
	Force   bool       `json:"force,omitempty"`
}

// KeyRetirement picks a former key, or with no fingerprint all of a purpose.
type KeyRetirement struct {
	KeySwitch
	Pin pki.Fingerprint `json:"fingerprint,omitzero"`
}
