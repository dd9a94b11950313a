package ca_test

import (
	"context"
	"crypto"
	"crypto/x509"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

const signatureTime, deviceTimeout = 250 * time.Millisecond, 15 * time.Second

// slowDevice makes a few signatures at a time, and gives up on one as the hardware stores do. It is for a test's fake clock.
type slowDevice struct {
	ports.Keys
	units chan struct{}
	hung  atomic.Bool
}

type slowKey struct {
	ports.Key
	device *slowDevice
}

func (d *slowDevice) Open(ctx context.Context, ref ports.KeyRef) (ports.Key, error) {
	key, err := d.Keys.Open(ctx, ref)
	return slowKey{key, d}, err
}

func (d *slowDevice) CreateRSA(ctx context.Context, store ports.KeyStore, owner ports.KeyOwner) (ports.Key, error) {
	return d.Keys.(ports.RSAKeys).CreateRSA(ctx, store, owner)
}

func (k slowKey) Sign(random io.Reader, digest []byte, opts crypto.SignerOpts) ([]byte, error) {
	units := k.device.units
	if k.device.hung.Load() {
		units = nil
	}
	select {
	case units <- struct{}{}:
		defer func() { <-units }()
		time.Sleep(signatureTime)
		return k.Key.Sign(random, digest, opts)
	case <-time.After(deviceTimeout):
		return nil, fault.KeyStore.Errorf("the device timed out")
	}
}

func onSlowDevice(t *testing.T, atOnce int) (*authority, *slowDevice) {
	hub := hubtest.New(t)
	device := &slowDevice{Keys: hub.Keys, units: make(chan struct{}, atOnce)}
	hub.Keys = device
	h := onDevice(t, hub)
	h.Bootstrap(setup.Choice{Plan: plan})
	return h, device
}

// enrollAtOnce returns how many were issued. The others must have been told to try again.
func (h *authority) enrollAtOnce(count int) int {
	var hosts sync.WaitGroup
	var issued atomic.Int64
	for i := range count {
		hosts.Go(func() {
			if _, err := h.tryEnroll(fmt.Sprint("host-", i)); err == nil {
				issued.Add(1)
			} else if fault.CodeOf(err) != fault.Unavailable {
				h.t.Error(err)
			}
		})
	}
	hosts.Wait()
	return int(issued.Load())
}

func (h *authority) wantSoundKeys() {
	h.t.Helper()
	if failures, warnings := h.Snapshot().SigningFailures, h.Warnings(); failures > 0 || len(warnings) > 0 || h.Ready() != nil {
		h.t.Errorf("%d signing failures, the warnings %v, and ready: %v", failures, warnings, h.Ready())
	}
}

func TestNoPublicRequestCrowdsIssuingOutOfASlowKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := onSlowDevice(t, 1)
		ok(t, h.EnsureWorkloadKeys(t.Context(), remote))
		pin, issuer := h.Pins().CA, h.Chain().CA()
		if len(rig.Must(h.Issuance.CRLs(t.Context()))) != 1 {
			t.Fatal("the workload CA has no CRL")
		}
		var certs []*x509.Certificate
		for i := range 50 {
			certs = append(certs, h.enroll(fmt.Sprint("web-", i)))
		}
		flood, stop := context.WithCancel(t.Context())
		var askers sync.WaitGroup
		var answered atomic.Int64
		for _, cert := range certs {
			askers.Go(func() {
				for i := 0; flood.Err() == nil; i++ {
					if _, err := h.OCSP(t.Context(), pin, question(cert, issuer, hashes[i%len(hashes)])); err == nil {
						answered.Add(1)
					}
					_, _ = h.CRL(t.Context(), pin)
					_, _ = h.Issuance.CRLs(t.Context())
					_, _ = h.PublishedBundle()
					time.Sleep(time.Second)
				}
			})
		}
		time.Sleep(time.Second)

		// The workloads' keys are in the same device.
		for what, issue := range map[string]func(){"a host": func() { h.enroll("new") }, "a token": func() { rig.Must(h.token()) }} {
			began := time.Now()
			if issue(); time.Since(began) > 2*signatureTime {
				t.Errorf("%s waited for more than one OCSP response: %s", what, time.Since(began))
			}
		}
		h.revoke(certs[0])
		began := time.Now()
		if issued, took := h.enrollAtOnce(20), time.Since(began); issued != 20 || took > (20+3)*signatureTime {
			t.Errorf("%d of 20 hosts enrolled, in %s", issued, took)
		}
		stop()
		askers.Wait()
		if answered.Load() == 0 || h.listed(certs[0]) != pki.Revoked {
			t.Errorf("%d OCSP responses, or the CRL lacks the revocation", answered.Load())
		}
		h.wantSoundKeys()
	})
}

func TestEqualOCSPRequestsThatWaitShareASignature(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := onSlowDevice(t, 1)
		request := question(h.enroll("web"), h.Chain().CA(), crypto.SHA1)
		before := h.device.Signatures.Load()
		var askers sync.WaitGroup
		for range 50 {
			askers.Go(func() {
				if _, err := h.OCSP(t.Context(), h.Pins().CA, request); err != nil {
					t.Error(err)
				}
			})
		}
		if askers.Wait(); h.device.Signatures.Load() != before+1 {
			t.Errorf("%d signatures", h.device.Signatures.Load()-before)
		}
	})
}

func TestTheWaitForASlowKeyIsNoSigningFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, device := onSlowDevice(t, 1)
		if issued := h.enrollAtOnce(100); issued < int(deviceTimeout/signatureTime) || issued == 100 {
			t.Errorf("%d of 100 hosts enrolled", issued)
		}
		h.wantSoundKeys()

		device.hung.Store(true)
		if h.enrollAtOnce(5) > 0 || !h.warns("key_failing") || h.Ready() == nil {
			t.Error("a device that hangs passes for a busy one")
		}
	})
}

func TestADeviceThatSignsInParallelIsKeptBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := onSlowDevice(t, 32)
		began := time.Now()
		if issued, took := h.enrollAtOnce(100), time.Since(began); issued != 100 || took > 10*signatureTime {
			t.Errorf("%d of 100 hosts enrolled, in %s", issued, took)
		}
	})
}

func TestAnOCSPRequestThatWaitedDoesNotUndoARevocation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, _ := onSlowDevice(t, 1)
		cert, pin, issuer := h.enroll("web"), h.Pins().CA, h.Chain().CA()
		request := question(cert, issuer, crypto.SHA1)
		var others sync.WaitGroup
		defer others.Wait()
		others.Go(func() { h.enrollAtOnce(4) })
		synctest.Wait()
		var answer []byte
		others.Go(func() { answer, _ = h.OCSP(t.Context(), pin, request) })
		synctest.Wait()
		h.revoke(cert)
		others.Go(func() { _, _ = h.OCSP(t.Context(), pin, request) })
		if others.Wait(); answer != nil && rig.Must(ocsp.ParseResponse(answer, issuer)).Status != ocsp.Revoked {
			t.Error("\"good\" was signed and cached after the Hub had seen the revocation")
		}
	})
}
