package main

import (
	"crypto/x509"
	"errors"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// planFlags describe a new deployment, for `init` and for a first `serve`.
type planFlags struct {
	ca.Plan
	caCert, caKey string
}

func addPlanFlags(flags *pflag.FlagSet) *planFlags {
	p := new(planFlags)
	flags.Var(cli.List(&p.Hosts, func(text string) (string, error) {
		hosts, err := ca.ParseHosts([]string{text})
		return strings.Join(hosts, ","), err
	}), "host", "`name` or address by which hosts reach the Hub; repeat it for more, and hosts are told the first")
	flags.Var(cli.Value(&p.TrustDomain, identity.ParseTrustDomain), "trust-domain",
		"`domain` of a new deployment's SPIFFE names (default "+identity.DefaultTrustDomain+")")
	flags.StringVar(&p.caCert, "ca-cert", "", "PEM, DER or PKCS#7 `file` of an issuing CA and its chain, for a new deployment to use instead of generating one")
	flags.StringVar(&p.caKey, "ca-key", "", "`file` or pkcs11: URI of the key of --ca-cert (default: the key that ca csr made)")
	keyStoreFlag(flags, &p.CAStore, "ca-key-store", "a generated CA's key")
	keyStoreFlag(flags, &p.SignerStore, "signer-key-store", "the policy signer's key")
	return p
}

func keyStoreFlag(flags *pflag.FlagSet, store *ports.KeyStore, name, what string) {
	flags.Var(cli.Value(store, func(text string) (ports.KeyStore, error) {
		return ports.KeyStore(text), keystore.Check(ports.KeyStore(text))
	}), name, "the `store` in which to make "+what+": file (the default), tpm or a pkcs11: URI")
}

// choice reads the files that the flags name.
func (p *planFlags) choice() (choice setup.Choice, err error) {
	choice.Plan = p.Plan
	if p.caCert == "" {
		if p.caKey != "" {
			return choice, fault.Usage.Errorf("--ca-key is given without --ca-cert").Hint("give the CA's certificate too, or neither to generate a CA")
		}
		return choice, nil
	}
	if choice.Certs, err = readChain(p.caCert); err != nil {
		return choice, err
	}
	choice.Key, err = readKeyRef("--ca-key", p.caKey)
	return choice, err
}

// readChain reads --ca-cert. A chain without its root is taken, since hosts pin the issuing CA.
func readChain(path string) ([]*x509.Certificate, error) {
	certs, err := readCertificates("--ca-cert", path)
	if missing := pki.MissingIssuer(certs, time.Now()); missing != "" {
		slog.Warn("--ca-cert leads to no root, so the limits above it go unchecked, and OpenSSL will not verify with the exported ca.pem alone",
			"missing", missing, "hint", "add that CA's certificate to the file, and any above it")
	}
	return certs, err
}

// readCertificates reads the file that a flag names, in any form that a PKI team hands over.
func readCertificates(flag, path string) ([]*x509.Certificate, error) {
	return readPEM(flag, path, func(content []byte) ([]*x509.Certificate, error) { return pki.ReadCertificates(path, content) })
}

// readKeyRef reads a flag that names a key by a file or a URI. It is nil if the flag is not given.
func readKeyRef(flag, pathOrURI string) (ports.KeyRef, error) {
	if uri := strings.TrimSpace(pathOrURI); uri == "" {
		return nil, nil
	} else if strings.HasPrefix(uri, "pkcs11:") {
		return ports.KeyRef(uri + "\n"), nil
	}
	content, err := os.ReadFile(pathOrURI)
	if err != nil {
		// The path is left out: it may be the key itself, or a mistyped URI with a PIN.
		return nil, fault.Usage.Errorf("cannot read the file that %s names: %w", flag, errors.Unwrap(err)).Hint("check the path and who may read it")
	}
	if len(content) == 0 {
		return nil, fault.Usage.Errorf("the file that %s names is empty", flag).Hint("give a PEM private key, or a pkcs11: URI")
	}
	if content, err = pki.ReadKeyFile(pathOrURI, content); err != nil {
		return nil, fault.Usage.Errorf("%s: %w", flag, err)
	}
	return content, nil
}
