package agent

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// crlTimeout is how long a handshake waits for the CRL, so that it ends within the broker's own limit.
const crlTimeout = 5 * time.Second

var errStaleCRL = fault.Trust.Errorf("the CRL is not current by this host's clock").Code(fault.NotCurrent).
	Hint("see the Hub's log for signing failures, and check both clocks")

// crlDownload outlasts the handshake that began it, so that on a slow link a later handshake finds the list.
type crlDownload struct {
	done chan struct{}
	err  error
}

func (b *brokerDialer) askCRL(ctx context.Context, leaf, ca *x509.Certificate) (pki.Verdict, error) {
	if verdict := b.cachedVerdict(leaf, ca); verdict != pki.Undetermined {
		return verdict, nil
	}
	if len(leaf.CRLDistributionPoints) == 0 {
		return pki.Undetermined, errors.New("it sent no valid staple, and names no CRL")
	}
	download := b.startDownload(ctx, leaf, ca)
	select {
	case <-download.done:
	case <-time.After(crlTimeout):
		return pki.Undetermined, errors.New("it sent no valid staple, and there is no CRL: it has not arrived in time")
	}
	if verdict := b.cachedVerdict(leaf, ca); verdict != pki.Undetermined {
		return verdict, nil
	}
	if download.err != nil && !errors.Is(download.err, errStaleCRL) {
		return pki.Undetermined, fmt.Errorf("it sent no valid staple, and there is no CRL: %w", download.err)
	}
	return pki.Undetermined, fmt.Errorf("it sent no valid staple, and %s", errStaleCRL.Error())
}

func (b *brokerDialer) cachedVerdict(leaf, ca *x509.Certificate) pki.Verdict {
	if cached := b.crl.Load(); cached != nil {
		return cached.Verdict(leaf, ca, b.cfg.Now())
	}
	return pki.Undetermined
}

// startDownload returns the one that is running, if there is one.
func (b *brokerDialer) startDownload(ctx context.Context, leaf, ca *x509.Certificate) *crlDownload {
	download := &crlDownload{done: make(chan struct{})}
	for !b.download.CompareAndSwap(nil, download) {
		if running := b.download.Load(); running != nil {
			return running
		}
	}
	go func() {
		defer close(download.done)
		defer b.download.Store(nil)
		var crl pki.CRL
		if crl, download.err = b.fetchCRL(ctx, leaf.CRLDistributionPoints[0], leaf, ca); download.err == nil {
			b.crl.Store(&crl)
		}
	}()
	return download
}

// fetchCRL returns a current list that covers cert.
func (b *brokerDialer) fetchCRL(ctx context.Context, url string, cert, ca *x509.Certificate) (pki.CRL, error) {
	parse := func(der []byte) (pki.CRL, error) {
		crl, err := pki.ParseCRL(der, ca)
		if err != nil {
			return crl, fault.KindOf(err).Errorf("%w", err).Hint("check the Hub's --public-pki-url, and any proxy on the way to %s", url)
		}
		if crl.Verdict(cert, ca, b.cfg.Now()) == pki.Undetermined {
			return crl, errStaleCRL
		}
		return crl, nil
	}
	var der []byte
	var err error
	if finder, ok := b.cfg.CRLs.(ports.CRLFinder); ok {
		der, err = finder.FindCRL(ctx, url, func(der []byte) error {
			_, err := parse(der)
			return err
		})
	} else {
		der, err = b.cfg.CRLs.FetchCRL(ctx, url)
	}
	if err != nil {
		return pki.CRL{}, err
	}
	return parse(der)
}
