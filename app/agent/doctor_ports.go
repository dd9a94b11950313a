package agent

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// probeTimeout is the time for one try at one port, so that the doctor ends within the Hub's wait.
const probeTimeout = 8 * time.Second

// hubProbe is what the enrollment port shows a caller without a certificate.
type hubProbe struct {
	// url is empty if there is no address or no pin to try.
	url string
	pin pki.Fingerprint
	err error
	// skipped says why url is not the configured one.
	skipped error

	served []*x509.Certificate
	info   message.HubInfo
	// skew is how far this host's clock is ahead of the Hub's.
	skew time.Duration
}

// probeHub checks the pin but not the dates, because this host's clock may be wrong. It sends
// nothing about this host.
func (d *doctor) probeHub(ctx context.Context) (s hubProbe) {
	s.pin = cmp.Or(d.cfg.Pins.CA, d.Stored.State.CA)
	if d.id != nil {
		s.pin = d.id.Chain.Pin()
	}
	url, err := d.cfg.hubURL(d.Stored.State)
	if err != nil || s.pin.IsZero() {
		return hubProbe{pin: s.pin, err: err}
	}
	state := d.Stored.State
	if d.id == nil {
		state.Signer = cmp.Or(d.cfg.Pins.Signer, state.Signer)
	}
	return probeAny(d.cfg.addresses.urls(url, state), func(url string) hubProbe { return d.probeURL(ctx, url, s.pin) })
}

func (d *doctor) probeURL(ctx context.Context, url string, pin pki.Fingerprint) hubProbe {
	s := hubProbe{pin: pin}
	var served atomic.Pointer[[]*x509.Certificate]
	client := d.cfg.Hub.Dial(url, ports.Handshake{Pin: s.pin, Verify: func(certs []*x509.Certificate, _ []byte) error {
		served.Store(&certs)
		return pki.VerifyHub(certs, s.pin, certs[0].NotAfter) // TLS has refused an empty chain
	}})
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	s.url = url
	if s.info, s.err = client.Info(ctx); s.err == nil {
		s.served, s.skew = *served.Load(), d.cfg.Now().Sub(s.info.Time)
	}
	return s
}

func (d *doctor) testPorts(ctx context.Context) {
	open := d.testEnrollPort()
	if checker, ok := d.cfg.Hub.(ports.ProxyChecker); ok {
		if err := checker.CheckProxies(); err != nil {
			d.warn(message.EnrollPortCheck, err)
		}
	}
	if d.id == nil {
		for _, check := range []message.Check{message.AdmissionCheck, message.NATSPortCheck, message.PKIPortCheck} {
			d.skip(check, needsIdentity)
		}
		return
	}
	crlURL := d.crlURL()
	fetch, cancel := context.WithTimeout(ctx, crlTimeout)
	defer cancel()
	crl, crlErr := d.brokers.fetchCRL(fetch, crlURL, d.id.Cert, d.id.Chain.CA())
	verdict := crl.Verdict(d.id.Cert, d.id.Chain.CA(), d.cfg.Now())
	d.testBrokers(ctx, d.testAdmission(ctx, open, verdict))
	switch {
	case crlURL == "":
		d.skip(message.PKIPortCheck, "the certificates name no CRL")
	case crlErr == nil:
		d.pass(message.PKIPortCheck, "serves a current CRL from the pinned CA")
	case d.id.rule().RevocationCheck == policy.NoCheck:
		d.warn(message.PKIPortCheck, crlErr)
	default:
		d.fail(message.PKIPortCheck, crlErr)
	}
}

func (d *doctor) testEnrollPort() (open bool) {
	err := d.hub.err
	if d.hub.url == "" && d.id == nil {
		d.skip(message.EnrollPortCheck, "needs --hub-url and --ca-fingerprint")
		return false
	}
	if err == nil {
		err = pki.VerifyHub(d.hub.served, d.hub.pin, d.cfg.Now())
	}
	if err != nil {
		d.fail(message.EnrollPortCheck, err)
		return false
	}
	if d.hub.skipped != nil {
		d.warn(message.EnrollPortCheck, d.hub.skipped)
	}
	d.pass(message.EnrollPortCheck, "%s is the pinned Hub", d.hub.url)
	return true
}

// testAdmission asks the enrollment port, which unlike the broker says why it refuses.
// Where that cannot be asked, the CRL still shows a revocation.
func (d *doctor) testAdmission(ctx context.Context, open bool, inCRL pki.Verdict) (refused bool) {
	id := d.id
	switch {
	case open && d.signs:
		ctx, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		cfg := *d.cfg
		cfg.HubURL, cfg.addresses = d.hub.url, &addressBook{} // only the URL that has just answered
		conn, err := dialHubAs(ctx, &cfg, id)
		if err != nil {
			d.fail(message.AdmissionCheck, err)
			return true
		}
		conn.Close()
		d.pass(message.AdmissionCheck, "the Hub accepts this host as %s", id.State.AgentID)
	case inCRL == pki.Revoked:
		d.fail(message.AdmissionCheck, fault.Denied.Errorf("the CRL lists this host's certificate as revoked").
			Hint("get a new token (`scout-hub token create`) and run `scout enroll --replace`"))
		return true
	case open:
		d.skip(message.AdmissionCheck, "needs the key")
	default:
		d.skip(message.AdmissionCheck, "needs the enroll port")
	}
	return false
}

// testBrokers tries every broker, since a running Scout may pick any.
func (d *doctor) testBrokers(ctx context.Context, refused bool) {
	id, now := d.id, d.cfg.Now()
	urls := d.cfg.brokerURLs(brokersIn(d.hub.info, id.State.Brokers))
	if len(urls) == 0 {
		d.fail(message.NATSPortCheck, errNoBroker)
	}
	logIn := d.signs && !refused && pki.ValidityOf(id.Cert).Covers(now) && id.permitsNATS(now) == nil
	errs := make([]error, len(urls))
	var probes sync.WaitGroup
	for i, url := range urls {
		probes.Go(func() { errs[i] = d.probeBroker(ctx, url, logIn) })
	}
	probes.Wait()
	for i, url := range urls {
		switch {
		case errs[i] != nil:
			d.fail(message.NATSPortCheck, errs[i])
		case logIn:
			d.pass(message.NATSPortCheck, "%s is the pinned Hub, and accepts this host", url)
		default:
			d.pass(message.NATSPortCheck, "%s is the pinned Hub; no login was tried, for the failure above", url)
		}
	}
}

// probeBroker does not subscribe, so the Hub does not count it as a running Scout.
func (d *doctor) probeBroker(ctx context.Context, url string, logIn bool) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	verified := errors.New("the broker is verified") // ends the handshake before the login
	link, err := d.brokers.dial(ctx, d.id, url, func(served []*x509.Certificate, staple []byte) error {
		if !logIn {
			return cmp.Or(pki.VerifyHub(served, d.id.Chain.Pin(), d.cfg.Now()), verified)
		}
		_, err := d.brokers.verify(ctx, d.id, served, staple)
		return err
	})
	if err == nil {
		link.Close()
	}
	if errors.Is(err, verified) {
		return nil
	}
	return err
}

// crlURL prefers the Hub's certificate, which is the newer and the one that Scout looks up.
func (d *doctor) crlURL() string {
	cert := d.id.Cert
	if len(d.hub.served) > 0 {
		cert = d.hub.served[0]
	}
	if len(cert.CRLDistributionPoints) == 0 {
		return ""
	}
	return cert.CRLDistributionPoints[0]
}
