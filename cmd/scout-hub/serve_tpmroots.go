package main

import (
	"crypto/x509"
	"log/slog"
	"os"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
)

// readTPMRoots returns nil if none are given. It skips an unreadable certificate, since the published collections
// have some, and trusting fewer CAs is safe.
func (o *serveOptions) readTPMRoots() (roots *x509.CertPool, err error) {
	const want = "give the manufacturers' CAs as PEM, or one in each file as DER"
	var skipped error
	for _, path := range o.tpmRoots {
		content, err := os.ReadFile(path)
		if err != nil {
			return nil, fault.Usage.Errorf("--tpm-roots: %w", err).Hint("check the path and who may read it")
		}
		certs, unreadable := attest.ReadCertificates(content)
		if len(certs)+len(unreadable) == 0 {
			return nil, fault.Usage.Errorf("--tpm-roots %s holds no certificate", path).Hint(want)
		}
		for _, cause := range unreadable {
			slog.Warn("skipping a certificate in --tpm-roots", "file", path, "error", cause, "hint", "the chips under it cannot enroll; get another copy from the manufacturer")
			skipped = fault.Usage.Errorf("--tpm-roots has no readable certificate: in %s, %w", path, cause).Hint(want)
		}
		for _, cert := range certs {
			if roots == nil {
				roots = x509.NewCertPool()
			}
			roots.AddCert(cert)
		}
	}
	if roots == nil {
		return nil, skipped
	}
	return roots, nil
}
