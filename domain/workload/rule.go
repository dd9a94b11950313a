// Package workload decides which identities the software on a host gets. Only what an operator
// assigned can match a rule or fill a template, so no host can name itself into one.
package workload

import (
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
)

// The limits on rules.
const (
	MaxRules      = 10_000
	MaxIdentities = 64 // for one host
	MinLife       = 10 * time.Second
	DefaultLife   = 3 * span.Day
	MaxLife       = 90 * span.Day
)

// Name names a rule, and is the common name of its certificates.
type Name string

// KeyType is the curve of a workload's key.
type KeyType string

// The key types.
const (
	P256 KeyType = "p256"
	P384 KeyType = "p384"
)

// Hosts picks hosts. All that is set must hold.
type Hosts struct {
	Segment identity.Segment `json:"segment,omitempty"`
	Labels  identity.Labels  `json:"labels,omitempty"`
	Agent   identity.AgentID `json:"agent_id,omitempty"`
	// Attested needs a key that was made inside a TPM.
	Attested bool `json:"attested,omitempty"`
	All      bool `json:"all_hosts,omitempty"`
}

// Callers picks processes on a host. All that is set must hold.
type Callers struct {
	// User and Group are names or numbers, which the host resolves.
	User  string `json:"unix_user,omitempty"`
	Group string `json:"unix_group,omitempty"`
	// Unit is a system unit of systemd.
	Unit string `json:"unit,omitempty"`
	Any  bool   `json:"any_caller,omitempty"`
}

// Template is text in which {name}, {short_name}, {segment}, {id} and {label.KEY} stand for a host's assigned facts.
type Template string

// Rule gives one identity to some callers on some hosts.
type Rule struct {
	Name    Name       `json:"name"`
	Hosts   Hosts      `json:"hosts"`
	Callers Callers    `json:"callers"`
	Path    Template   `json:"path,omitempty"`
	DNS     []Template `json:"dns,omitempty"`
	Life    span.Span  `json:"life,omitzero"`
	KeyType KeyType    `json:"key_type,omitempty"`
}

// Rules are all of a deployment's rules, in the order of their names.
type Rules struct {
	// Version rises at each edit, to at least the time in milliseconds. It is 0 until the first.
	Version int64  `json:"version"`
	Rules   []Rule `json:"rules"`
}
