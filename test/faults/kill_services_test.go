package faults

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"

	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
)

// services are on every host. With two, a kill can land between their certificates.
var services = []workload.Name{"api", "shop"}

func (c *campaign) addServices(flags ...string) {
	for _, name := range services {
		c.hub.Do(append([]string{"workload", "add", string(name), "--all-hosts", "--any-caller"}, flags...)...).OK()
	}
}

func (h *victimHost) socket() string { return h.Dir + ".sock" }

// storedLeaves are the services' certificates on the host's disk.
func (h *victimHost) storedLeaves() (leaves []*x509.Certificate) {
	var stored struct{ Identities []struct{ Chain []byte } }
	if content := h.read(".workloads"); content != nil {
		if err := json.Unmarshal(content, &stored); err != nil {
			h.c.t.Fatalf("a service is without its identity: the stored file is damaged: %v", err)
		}
	}
	for _, id := range stored.Identities {
		if len(id.Chain) > 0 {
			leaves = append(leaves, must(x509.ParseCertificates(id.Chain))(h.c.t)[0])
		}
	}
	return leaves
}

// storesOtherThan reports whether each service has a stored certificate that is not one of these.
func (h *victimHost) storesOtherThan(old []*x509.Certificate) bool {
	fresh := slices.DeleteFunc(h.storedLeaves(), func(leaf *x509.Certificate) bool { return slices.ContainsFunc(old, leaf.Equal) })
	return len(fresh) == len(services)
}

// askAsServices asks the socket once, through go-spiffe, which also checks that each key fits its certificate.
func (h *victimHost) askAsServices() (leaves []*x509.Certificate, _ error) {
	ctx, cancel := context.WithTimeout(h.c.t.Context(), rig.Timeout)
	defer cancel()
	given, err := workloadapi.FetchX509Context(ctx, workloadapi.WithAddr("unix://"+h.socket()))
	if err != nil {
		return nil, err
	}
	for _, name := range services {
		i := slices.IndexFunc(given.SVIDs, func(svid *x509svid.SVID) bool { return svid.ID.Path() == "/workload/"+string(name) })
		if i < 0 {
			return nil, fmt.Errorf("%s gets no certificate", name)
		}
		if _, _, err := x509svid.Verify(given.SVIDs[i].Certificates, given.Bundles); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		leaves = append(leaves, given.SVIDs[i].Certificates[0])
	}
	return leaves, nil
}

// checkServices waits until a running Scout has stored an identity for each service, and serves it.
func (h *victimHost) checkServices() {
	var leaves []*x509.Certificate
	err := fmt.Errorf("fewer than %d are stored", len(services))
	for deadline := time.Now().Add(rig.Timeout); ; time.Sleep(4 * time.Millisecond) {
		if h.mustRun(); h.storesOtherThan(nil) {
			if leaves, err = h.askAsServices(); err == nil {
				break
			}
		}
		if time.Now().After(deadline) {
			h.c.t.Fatalf("a service is without its identity: %v\n%s", err, h.Log())
		}
	}
	h.c.noteServed(leaves)
}

// checkOutage requires that the services get their identities with no Hub, as soon as Scout is ready.
// Held are the certificates from before the kill. Only the expiry of one excuses a failure.
func (h *victimHost) checkOutage(held []*x509.Certificate) {
	if !h.running() {
		h.c.network.Block()
		defer h.c.network.Heal()
		h.start(h.runArgs("--nats-url", h.c.noBroker)...)
		defer h.kill()
	}
	h.await("become ready", func() bool {
		conn, err := net.Dial("unix", h.File(".control.sock"))
		return err == nil && conn.Close() == nil
	})
	switch _, err := h.askAsServices(); {
	case err == nil:
		h.c.tally.outages++
	case slices.ContainsFunc(held, func(leaf *x509.Certificate) bool { return time.Now().After(leaf.NotAfter) }):
		h.c.tally.expired++
	default:
		h.c.t.Fatalf("a service is without its identity while the Hub is away: %v\n%s", err, h.Log())
	}
}
