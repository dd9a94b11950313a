package faults

import (
	"crypto/x509"
	"database/sql"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
)

// hexSerial is a serial as logs and the database have it.
type hexSerial string

// records are the certificates that the Hub must have.
type records struct {
	hosts     map[hexSerial]bool
	workloads map[hexSerial]*heldWorkload
	// served are those that services got from a healthy host since the last check. They must not be revoked.
	served []hexSerial
}

type heldWorkload struct {
	notAfter time.Time
	counted  bool
}

func newRecords() records {
	return records{hosts: map[hexSerial]bool{}, workloads: map[hexSerial]*heldWorkload{}}
}

func (r *records) noteWorkload(serial hexSerial, notAfter time.Time) {
	if r.workloads[serial] == nil {
		r.workloads[serial] = &heldWorkload{notAfter: notAfter}
	}
}

func hexSerialOf(cert *x509.Certificate) hexSerial { return hexSerial(pki.SerialOf(cert).String()) }

var workloadInstalled = regexp.MustCompile(`msg="workload certificate installed" name=\S+ serial=(\w+) not_after=(\S+)\n`)

// noteCertificates follows the end of a Scout. Its log has those that it held in memory and did not live to store.
func (c *campaign) noteCertificates(h *victimHost) {
	if serial := h.serial(); !serial.IsZero() {
		c.records.hosts[hexSerial(serial.String())] = true
	}
	logged := workloadInstalled.FindAllStringSubmatch(h.Log(), -1)
	for _, line := range logged {
		c.records.noteWorkload(hexSerial(line[1]), must(time.Parse(time.RFC3339, line[2]))(c.t))
	}
	for _, leaf := range h.storedLeaves() {
		if c.records.workloads[hexSerialOf(leaf)] == nil {
			c.t.Fatalf("the stored certificate %s is in no log, so the logs cannot be relied on:\n%s", hexSerialOf(leaf), h.Log())
		}
	}
}

func (c *campaign) noteServed(leaves []*x509.Certificate) {
	for _, leaf := range leaves {
		c.records.noteWorkload(hexSerialOf(leaf), leaf.NotAfter)
		c.records.served = append(c.records.served, hexSerialOf(leaf))
	}
}

// revokedBySerial reads the Hub's database, since no command lists the workloads' certificates. It holds the
// file open only while the Hub runs, so that each recovery after a kill is the Hub's own.
func (c *campaign) revokedBySerial(query string) map[hexSerial]bool {
	db := must(sql.Open("sqlite", "file:"+filepath.Join(c.hub.Dir, "hub.db")+"?mode=ro&_pragma=busy_timeout(60000)"))(c.t)
	defer db.Close()
	rows, err := db.Query(query)
	rig.OK(c.t, err)
	defer rows.Close()
	found := map[hexSerial]bool{}
	for rows.Next() {
		var serial hexSerial
		var revoked bool
		rig.OK(c.t, rows.Scan(&serial, &revoked))
		found[serial] = revoked
	}
	rig.OK(c.t, rows.Err())
	return found
}

// checkWorkloadRecords runs after each step, since the Hub may delete a record once it has expired.
func (c *campaign) checkWorkloadRecords() {
	revoked := c.revokedBySerial("SELECT serial, revoked_at IS NOT NULL FROM workload_certificates")
	for serial, held := range c.records.workloads {
		switch _, recorded := revoked[serial]; {
		case !recorded && time.Now().Before(held.notAfter):
			c.t.Errorf("a host held the workload certificate %s, which the Hub lacks", serial)
		case held.counted:
		case recorded:
			c.tally.workloadCertificates++
		default:
			c.tally.expired++
		}
		held.counted = true
	}
	for _, serial := range c.records.served {
		if revoked[serial] {
			c.t.Errorf("a service is without its identity: it got the revoked certificate %s", serial)
		}
	}
	c.records.served = nil
}

// checkHostRecords also looks for adoption, by which the Hub would heal a loss unseen.
func (c *campaign) checkHostRecords() {
	issued := map[hexSerial]bool{}
	for _, e := range events(c.hub) {
		switch e.Action {
		case "agent.enroll", "agent.rotate", "agent.join", "agent.recover":
			issued[hexSerial(strings.Fields(e.Detail)[1])] = true
		case "agent.adopt", "agent.flag", "agent.refuse", "agent.rejoin", "agent.request", "join.refuse":
			c.t.Errorf("the Hub took an honest host amiss: %+v", e)
		}
	}
	stored := c.revokedBySerial("SELECT serial, state = 'revoked' FROM certificates")
	for serial := range c.records.hosts {
		if _, recorded := stored[serial]; recorded && issued[serial] {
			c.tally.hostCertificates++
		} else {
			c.t.Errorf("a host held the certificate %s, which the Hub lacks (stored: %t, audited: %t)", serial, recorded, issued[serial])
		}
	}
	if agents := c.hub.Agents(); len(agents) != c.tally.hosts {
		c.t.Errorf("%d hosts became %d agents", c.tally.hosts, len(agents))
	}
}
