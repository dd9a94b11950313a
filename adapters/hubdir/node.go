package hubdir

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

const (
	seedFile   = "node.seed"
	secretFile = "node.secret"
	accessFile = "admin.json"

	randomDigits = 64
)

// NodeID tells this Hub from the others that share its database. The host's name and the
// real path go into it, so that a copy of the whole directory is another Hub.
func (d *Dir) NodeID() (ports.NodeID, error) {
	seed, err := d.random(seedFile)
	if err != nil {
		return "", err
	}
	host, err := os.Hostname()
	if err != nil {
		return "", err
	}
	path, err := filepath.EvalSymlinks(d.path)
	if err != nil {
		return "", durable.Explain("find", d.path, err)
	}
	sum := sha256.Sum256([]byte(seed + "\x00" + host + "\x00" + path))
	return ports.NodeID(hex.EncodeToString(sum[:8])), nil
}

// NodeSecret is the secret of a Hub outside a cluster. A cluster gets its secret from the operator.
func (d *Dir) NodeSecret() (string, error) { return d.random(secretFile) }

// random returns 256 random bits as hex, made at the first call.
func (d *Dir) random(name string) (string, error) {
	content, err := d.read(name)
	if errors.Is(err, ports.ErrNotFound) {
		bits := make([]byte, randomDigits/2)
		_, _ = rand.Read(bits) // It cannot fail.
		content = []byte(hex.EncodeToString(bits) + "\n")
		err = d.write(name, content)
	}
	if err != nil {
		return "", err
	}
	digits := strings.TrimSpace(string(content))
	if len(digits) < randomDigits {
		return "", fault.LocalState.Errorf("%s is damaged", d.file(name)).Hint("delete it, and the Hub makes another")
	}
	return digits, nil
}

// Access is what a command on the Hub's host needs to reach the admin API.
type Access struct {
	URL      string          `json:"url"`
	Pin      pki.Fingerprint `json:"pin"`
	Password string          `json:"password"`
}

// WriteAccess publishes how to reach the running Hub.
func (d *Dir) WriteAccess(access Access) error {
	content, err := json.MarshalIndent(access, "", "  ")
	if err != nil {
		return err
	}
	return d.write(accessFile, append(content, '\n'))
}

// ReadAccess wraps ports.ErrNotFound if no Hub has served from the directory.
func (d *Dir) ReadAccess() (Access, error) {
	content, err := d.read(accessFile)
	if errors.Is(err, ports.ErrNotFound) {
		return Access{}, fault.Unreachable.Errorf("no Hub has served from %s: %s %w", d.path, accessFile, err).
			Hint("start `scout-hub serve`, name its directory with --data-dir, or reach a Hub elsewhere with --admin-url")
	} else if err != nil {
		return Access{}, err
	}
	var access Access
	if json.Unmarshal(content, &access) != nil || access.URL == "" || access.Pin.IsZero() || access.Password == "" {
		return Access{}, fault.LocalState.Errorf("%s is damaged", d.file(accessFile)).
			Hint("restart `scout-hub serve`, which writes it again")
	}
	return access, nil
}
