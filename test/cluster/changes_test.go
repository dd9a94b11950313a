package cluster

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// everywhere waits until something holds on each Hub, and logs how long that took from now.
func (c *cluster) everywhere(what string, holds func(i int) bool) {
	c.t.Helper()
	began := time.Now()
	for i := range c.hubs {
		rig.Eventually(c.t, what, func() bool { return holds(i) })
	}
	c.t.Logf("%s: on every Hub after %s", what, time.Since(began).Round(time.Millisecond))
}

func (c *cluster) links(h client) (links []ports.BrokerLink) {
	for _, to := range c.hubs {
		links = append(links, h.link(c.t, to))
	}
	return links
}

func TestAChangeOnOneHubHoldsOnAll(t *testing.T) {
	t.Parallel()
	c := start(t)
	invitation := c.hubs[0].Invite("--uses", "2")
	bystander := apply(invitation.Token).granted(t, c.front("7443"))
	steady := c.links(bystander)
	scout, _ := c.hubs[2].connect()

	c.step("a revocation", func() {
		doomed := apply(invitation.Token).granted(t, c.front("7443"))
		links := c.links(doomed)
		c.hubs[0].Do("agent", "revoke", string(doomed.id)).OK()
		c.everywhere("the cut", func(i int) bool { return links[i].Alive().Err() != nil })
		for _, h := range c.hubs {
			if _, err := doomed.policy(t.Context(), h.EnrollAddr); fault.CodeOf(err) != fault.AgentRevoked || !h.lists(invitation, doomed.Cert) {
				t.Errorf("%s answers %v, or its CRL lacks the certificate", h.EnrollAddr, err)
			}
		}
	})

	c.step("a policy", func() {
		rules := strings.Replace(c.hubs[1].Do("policy", "show").OK().Stdout, "required", "soft-fail", 1)
		version := programs.JSON[map[string]int64](c.hubs[1].Do("policy", "apply", write(t, rules), "--json"))["policy_version"]
		c.everywhere("the policy", func(i int) bool {
			signed := rig.Must(bystander.policy(t.Context(), c.hubs[i].EnrollAddr))
			return rig.Must(signed.Policy.Verify(rig.Must(pki.ParsePublicKey([]byte(signed.Signer))))).Version == version
		})
		rig.Eventually(t, "a Scout on another Hub to have it", func() bool { return scout.Status().PolicyVersion == version })
		if strings.Contains(scout.Log(), "policy_refused") {
			t.Errorf("a Hub that lagged made the Scout warn:\n%s", scout.Log())
		}
	})

	c.step("a setting", func() {
		c.hubs[2].Do("settings", "set", "heartbeat_interval", "77s").OK()
		c.everywhere("the setting", func(i int) bool {
			return c.hubs[i].settings()["heartbeat_interval"] == c.hubs[2].settings()["heartbeat_interval"]
		})
		if reply := rig.Must(steady[0].Heartbeat(t.Context(), message.Heartbeat{})); reply.Interval.Duration() != 77*time.Second {
			t.Errorf("Scouts are told %s", reply.Interval)
		}
	})

	c.step("a user", func() {
		c.hubs[0].addUser("vera").Wait().OK()
		c.everywhere("the new user", func(i int) bool { return slices.Contains(c.hubs[i].users(), "vera") })
		var logins []*nats.Conn
		for _, h := range c.hubs {
			logins = append(logins, rig.Must(logInAsVera(t, h.NATSAddr)))
		}
		c.hubs[1].Do("user", "remove", "vera").OK()
		c.everywhere("the removal", func(i int) bool { return logins[i].IsClosed() })
	})

	c.step("concurrent edits are all kept", func() {
		var edits []*programs.Process
		settings := []string{"token_ttl", "expiry_grace", "audit_retention"}
		for i, h := range c.hubs {
			edits = append(edits, h.addUser(fmt.Sprint("a", i)), h.addUser(fmt.Sprint("b", i)), h.Command("settings", "set", settings[i], "9d").Start(t))
		}
		for _, edit := range edits {
			edit.Wait().OK()
		}
		c.everywhere("every edit", func(i int) bool {
			now := c.hubs[i].settings()
			return slices.Equal(c.hubs[i].users(), []string{"a0", "a1", "a2", "b0", "b1", "b2"}) &&
				!slices.ContainsFunc(settings, func(name string) bool { return now[name] != "9d" })
		})
	})

	c.step("a revoked Hub certificate is replaced by its owner alone", func() {
		var before []*x509.Certificate
		for i, h := range c.hubs {
			cert, _ := served(h.EnrollAddr)
			if before = append(before, cert); steady[i].Alive().Err() != nil {
				t.Fatalf("a bystander was cut from Hub %d", i)
			}
		}
		c.hubs[0].Do("cert", "revoke", pki.SerialOf(before[2]).String()).OK()
		rig.Eventually(t, "a new certificate with a staple", func() bool {
			cert, staple := served(c.hubs[2].EnrollAddr)
			return !cert.Equal(before[2]) && len(staple) > 0
		})
		rig.Eventually(t, "those who trusted the old one to be cut", func() bool { return steady[2].Alive().Err() != nil })
		for i, h := range c.hubs[:2] {
			if cert, _ := served(h.EnrollAddr); !cert.Equal(before[i]) || steady[i].Alive().Err() != nil || !h.lists(invitation, before[2]) {
				t.Errorf("Hub %d changed its certificate, cut a Scout, or does not list the revoked one", i)
			}
		}
		rig.Eventually(t, "its Scout to connect again", func() bool { return strings.Count(scout.Log(), "broker=") > 1 && scout.Status().Connected })
	})
}

// lists reports whether the Hub's CRL has a certificate.
func (h *member) lists(invitation programs.Invitation, cert *x509.Certificate) bool {
	_, der := get(h.PKIAddr, pki.CRLPath(rig.Must(pki.ParseFingerprint(invitation.CA))))
	return slices.ContainsFunc(rig.Must(x509.ParseRevocationList([]byte(der))).RevokedCertificateEntries,
		func(entry x509.RevocationListEntry) bool { return entry.SerialNumber.Cmp(cert.SerialNumber) == 0 })
}
