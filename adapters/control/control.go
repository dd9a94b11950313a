// Package control lets `scout status`, `doctor`, `rotate` and `report` have the running Scout do
// their work, over a Unix socket in the data directory. The directory's mode guards it.
package control

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

const (
	socketName = ".control.sock"
	// maxSocketPath is what fits in a sockaddr_un.
	maxSocketPath = 107
	maxMessage    = 1 << 20
)

type verb string

const (
	status    verb = "status"
	rotate    verb = "rotate"
	report    verb = "report"
	doctor    verb = "doctor"
	admission verb = "admission"
)

// Hub is the caller's settings for reaching the Hub. Any may be empty.
type Hub struct {
	URL     string           `json:"url"`
	Brokers []string         `json:"brokers"`
	Pins    policy.Pins      `json:"pins"`
	Segment identity.Segment `json:"segment,omitempty"`
}

// A connection carries one request and one reply, each a line of JSON.
type request struct {
	Verb     verb                `json:"verb"`
	Timeout  time.Duration       `json:"timeout,omitempty"`
	KeyStore ports.KeyStore      `json:"key_store,omitempty"`
	Kind     identity.ReportKind `json:"kind,omitempty"`
	Body     []byte              `json:"body,omitempty"`
	Hub      Hub                 `json:"hub,omitzero"`
	Profile  identity.Profile    `json:"profile,omitzero"`
}

type reply struct {
	Status agent.Status `json:"status"`
	Error  string       `json:"error,omitempty"`
	Kind   fault.Kind   `json:"kind,omitempty"`
	Hint   string       `json:"hint,omitempty"`

	Diagnosis message.Diagnosis `json:"diagnosis,omitzero"`
	// ReadsProfile is false from an older Scout, which ignores a request's profile.
	ReadsProfile bool `json:"reads_profile,omitempty"`
}

// atSocket calls use with a name for the socket that is short enough, however long the directory's is.
func atSocket[T any](dir string, use func(path string) (T, error)) (T, error) {
	// To package net, a leading @ means another kind of socket.
	if path := filepath.Join(dir, socketName); len(path) <= maxSocketPath && path[0] != '@' {
		return use(path)
	}
	handle, err := os.Open(dir)
	if err != nil {
		var none T
		return none, err
	}
	defer handle.Close()
	return use(fmt.Sprintf("/proc/self/fd/%d/%s", handle.Fd(), socketName))
}
