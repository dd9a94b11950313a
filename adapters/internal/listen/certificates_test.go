package listen

import (
	"crypto/tls"
	"errors"
	"net/http"
	"testing"

	"cyphers.example/scout/test/rig/forge"
)

func TestOversizedClientCertificatesAreRefused(t *testing.T) {
	for _, c := range []struct {
		uris, hosts int
		served      bool
	}{{16, 5000, true}, {17, 0, false}, {1, 5500, false}} {
		for _, perClient := range []bool{false, true} {
			f := newFixture(t, echo)
			f.server.ClientAuth = tls.RequestClientCert
			f.client.Certificates = []tls.Certificate{forge.Crowded(t, c.uris, c.hosts)}
			if chosen := f.server; perClient {
				f.server = &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return chosen, nil }}
			}
			if _, err := f.start().post(nil); (err == nil) != c.served {
				t.Errorf("%+v: got %v", c, err)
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
