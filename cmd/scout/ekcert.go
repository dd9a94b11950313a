package main

import (
	"crypto/x509"
	"os"

	"github.com/spf13/pflag"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
)

func ekCertFlag(flags *pflag.FlagSet, path *string) {
	flags.StringVar(path, "ek-cert", "", "PEM or DER `file` of the TPM's endorsement certificate, for a chip that holds none")
}

// readEKCert returns nothing if no file is named.
func readEKCert(path string) ([]*x509.Certificate, error) {
	if path == "" {
		return nil, nil
	}
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, fault.Usage.Errorf("--ek-cert: %w", err).Hint("check the path and who may read it")
	}
	const want = "give the manufacturer's certificate for this chip, as PEM or DER"
	certs, unreadable := attest.ReadCertificates(content)
	switch {
	case len(unreadable) > 0:
		return nil, fault.Usage.Errorf("--ek-cert %s: %w", path, unreadable[0]).Hint(want)
	case len(certs) == 0:
		return nil, fault.Usage.Errorf("--ek-cert %s holds no certificate", path).Hint(want)
	}
	return certs, nil
}
