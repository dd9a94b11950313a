package agent_test

import (
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/test/rig"
)

// servePKI gives the broker a certificate that names another PKI port, and counts the requests there from 1.
func (b *broker) servePKI(serve func(w http.ResponseWriter, r *http.Request, n int64)) {
	var requests atomic.Int64
	port := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { serve(w, r, requests.Add(1)) }))
	b.t.Cleanup(port.Close)
	b.leaf = b.hub.ca().Leaf(b.t, hubURI, x509.ExtKeyUsageServerAuth, func(c *x509.Certificate) { c.CRLDistributionPoints = []string{port.URL} })
	b.show(nil, nil)
}

func TestTheCRLComesFromAnotherHubIfOneIsSick(t *testing.T) {
	b := startBroker(t)
	ahead, current := b.list(b.hub.ca(), -2*time.Hour), b.list(b.hub.ca(), time.Hour)
	b.servePKI(func(w http.ResponseWriter, _ *http.Request, n int64) {
		switch n {
		case 1:
			_, _ = w.Write(ahead)
		case 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			_, _ = w.Write(current)
		}
	})
	rig.OK(t, b.host(t, policy.Required).connects())
}

func TestASlowCRLOutlastsTheHandshakeAndServesTheNext(t *testing.T) {
	t.Parallel()
	b, arrives := startBroker(t), make(chan struct{})
	crl := b.list(b.hub.ca(), time.Hour)
	b.servePKI(func(w http.ResponseWriter, r *http.Request, n int64) {
		select {
		case <-arrives:
			if n == 1 { // only the first download can succeed
				_, _ = w.Write(crl)
			}
		case <-r.Context().Done():
		}
	})
	h := b.host(t, policy.Required)
	fails(t, h.connects(), fault.Trust, "has not arrived in time")
	close(arrives)
	rig.OK(t, h.connects())
}
