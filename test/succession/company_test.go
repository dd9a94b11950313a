package succession

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

const (
	rsa  = "RSA -pkeyopt rsa_keygen_bits:2048"
	p256 = "EC -pkeyopt ec_paramgen_curve:P-256"
	p384 = "EC -pkeyopt ec_paramgen_curve:P-384"

	fitCA = "basicConstraints=critical,CA:TRUE,pathlen:0\nkeyUsage=critical,digitalSignature,keyCertSign,cRLSign\n"
)

// company is somebody else's PKI, run with openssl. Its methods take and return paths.
type company struct {
	t             *testing.T
	root, rootKey string
}

func newCompany(t *testing.T, days int) company {
	rig.Need(t, "openssl")
	c := company{t: t}
	c.rootKey = c.key(p384)
	c.root = c.openssl("req -x509 -key %s -subj /CN=Root -days %d -addext keyUsage=critical,keyCertSign,cRLSign", c.rootKey, days)
	return c
}

func (c company) key(algorithm string) string { return c.openssl("genpkey -algorithm %s", algorithm) }

func (c company) request(key string) string {
	return c.openssl("req -new -key %s -subj /CN=Issuing-%s", key, filepath.Base(filepath.Dir(key)))
}

// sign returns the chain, root first.
func (c company) sign(request string, days int, extensions string) string {
	cert := c.openssl("x509 -req -in %s -CA %s -CAkey %s -days %d -extfile %s", request, c.root, c.rootKey, days, tempFile(c.t, extensions))
	return tempFile(c.t, read(c.root)+read(cert))
}

// supply returns the flags for a new issuing CA.
func (c company) supply(algorithm string, days int) []string {
	key := c.key(algorithm)
	return []string{"--ca-cert", c.sign(c.request(key), days, fitCA), "--ca-key", key}
}

// openssl returns a file with what the command prints.
func (c company) openssl(format string, args ...any) string {
	c.t.Helper()
	return tempFile(c.t, programs.Command{Args: strings.Fields("openssl " + fmt.Sprintf(format, args...))}.Run(c.t).OK().Stdout)
}
