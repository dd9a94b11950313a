package listen

import (
	"crypto/tls"
	"errors"
	"net/http"
	"slices"
	"testing"

	"cyphers.example/scout/test/rig/forge"
)

func TestOversizedClientCertificatesAreRefused(t *testing.T) {
	chain := func(length int) tls.Certificate {
		cert := forge.Crowded(t, 1, 0)
		cert.Certificate = slices.Repeat(cert.Certificate, length)
		return cert
	}
	stamped := chain(1)
	stamped.SignedCertificateTimestamps = slices.Repeat([][]byte{{0}}, 5500)
	for name, c := range map[string]struct {
		cert   tls.Certificate
		served bool
	}{
		"16 URIs in 15 KiB":    {forge.Crowded(t, 16, 5000), true},
		"10 certificates":      {chain(10), true},
		"17 URIs":              {forge.Crowded(t, 17, 0), false},
		"over 16 KiB":          {forge.Crowded(t, 1, 5500), false},
		"11 certificates":      {chain(11), false},
		"16 KiB of timestamps": {stamped, false},
	} {
		for _, perClient := range []bool{false, true} {
			f := newFixture(t, echo)
			f.server.ClientAuth = tls.RequestClientCert
			f.client.Certificates = []tls.Certificate{c.cert}
			if chosen := f.server; perClient {
				f.server = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return chosen, nil }}
			}
			if _, err := f.start().post(nil); (err == nil) != c.served {
				t.Errorf("%s: got %v", name, err)
			}
		}
	}
}

func TestTheServersOwnVerdictOnAClientStillCounts(t *testing.T) {
	f := newFixture(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("it was served") }))
	f.server.VerifyConnection = func(tls.ConnectionState) error { return errors.New("no") }
	if _, err := f.start().post(nil); err == nil {
		t.Error("the client saw no failure")
	}
}

func TestCertificatesCountForWhatTheyTakeOnceParsed(t *testing.T) {
	f := newFixture(t, echo)
	f.limits.waitingBytes = 256 << 10
	f.server.ClientAuth = tls.RequestClientCert
	f.client.Certificates = []tls.Certificate{forge.Crowded(t, 1, 2000)} // 6 KiB as sent
	oldest := f.start().connectTLS("")
	for range 4 {
		f.connectTLS("")
	}
	wantHungUp(t, oldest)
	f.wantServed()
}
