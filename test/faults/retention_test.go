package faults

import (
	"bytes"
	"crypto/x509"
	"database/sql"
	"fmt"
	"io"
	"math/big"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ocsp"

	pkiclient "cyphers.example/scout/adapters/pkiapi/client"
	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
	"cyphers.example/scout/test/rig/programs"
)

// openHub is a Hub whose database the test reads and writes too.
type openHub struct {
	*programs.Hub
	t *testing.T
	// server is nil for SQLite.
	server   *postgres.Server
	location string
}

func onBothDatabases(t *testing.T, test func(*testing.T, *openHub)) {
	for _, name := range []string{"SQLite", "PostgreSQL"} {
		t.Run(name, func(t *testing.T) {
			h := &openHub{Hub: programs.NewHub(t), t: t}
			if name == "PostgreSQL" {
				h.server = postgres.Start(t)
			}
			h.useNewDatabase()
			h.Init()
			test(t, h)
		})
	}
}

func (h *openHub) useNewDatabase() {
	if h.location = filepath.Join(h.Dir, "hub.db"); h.server != nil {
		h.location = h.server.NewDatabase(h.t)
		h.Env = append(h.Env, "SCOUT_HUB_DATABASE="+h.location)
	}
}

func (h *openHub) connect() *sql.DB {
	if h.server != nil {
		return rig.Must(sql.Open("pgx", h.location))
	}
	return rig.Must(sql.Open("sqlite", "file:"+h.location+"?_pragma=busy_timeout(15000)"))
}

func (h *openHub) exec(format string, args ...any) {
	db := h.connect()
	defer db.Close()
	must(db.Exec(fmt.Sprintf(format, args...)))(h.t)
}

func (h *openHub) count(rows string) (n int) {
	db := h.connect()
	defer db.Close()
	rig.OK(h.t, db.QueryRow("SELECT COUNT(*) FROM "+rows).Scan(&n))
	return n
}

// plant adds copies of an agent's retired certificate, as a release without a limit stored them in a loop. They
// lack the key and the DER, which would take a gigabyte.
func (h *openHub) plant(agent string, rows int, state string) {
	h.exec(`WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < %d)
		INSERT INTO certificates (agent_id, serial, ca, not_before, not_after, state, issued_at, ended_at, public_key, token_digest, der)
		SELECT agent_id, '40000000000001' || (100000000000000000 + n), ca, not_before, not_after, '%s', issued_at, ended_at, '', '', NULL
		FROM (SELECT * FROM certificates WHERE agent_id = '%s' AND state <> 'active' ORDER BY seq LIMIT 1) model, numbers`, rows, state, agent)
	if h.server != nil {
		h.exec(`ANALYZE certificates`)
	}
}

func planted(n int) *x509.Certificate {
	serial, _ := new(big.Int).SetString(fmt.Sprint("40000000000001", 100000000000000000+n), 16)
	return &x509.Certificate{SerialNumber: serial}
}

func caOf(t *testing.T, scout *programs.Scout) *x509.Certificate {
	return must(pki.ParseCertificates(must(os.ReadFile(scout.File("ca.crt")))(t)))(t)[0]
}

func askOCSP(t *testing.T, scout *programs.Scout, cert *x509.Certificate) (*ocsp.Response, error) {
	request := must(ocsp.CreateRequest(cert, caOf(t, scout), nil))(t)
	reply, err := http.Post(scout.Certificate().OCSPServer[0], "application/ocsp-request", bytes.NewReader(request))
	rig.OK(t, err)
	defer reply.Body.Close()
	return ocsp.ParseResponseForCert(must(io.ReadAll(reply.Body))(t), cert, caOf(t, scout))
}

// awaitInCRL waits until a list that Scout's own client takes has all the certificates.
func awaitInCRL(t *testing.T, scout *programs.Scout, certs ...*x509.Certificate) {
	t.Helper()
	ca := caOf(t, scout)
	rig.Eventually(t, "the revocations to be in the CRL", func() bool {
		der, err := pkiclient.CRLs{}.FetchCRL(t.Context(), scout.Certificate().CRLDistributionPoints[0])
		if err != nil {
			t.Log(err)
			return false
		}
		list := must(pki.ParseCRL(der, ca))(t)
		t.Logf("the CRL has %d bytes", len(der))
		return !slices.ContainsFunc(certs, func(cert *x509.Certificate) bool { return list.Verdict(cert, ca, time.Now()) != pki.Revoked })
	})
}

func TestAHostThatRotatesInALoopIsFlaggedAndSlowed(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, h *openHub) {
		h.Serve()
		scout, other := h.Connect(), h.Enroll()
		id := scout.Status().AgentID
		scout.Do("rotate").OK()
		h.plant(id, 997, "retired")
		scout.Do("rotate").OK()
		scout.Do("rotate").Fails(fault.Unreachable, "1000 unexpired certificates", "max_certificates")
		if flags := h.Agent(id).Flags; !slices.Equal(flags, []string{"too_many_certificates"}) || len(h.Events("--action", "agent.flag")) != 1 {
			t.Errorf("the flags are %q", flags)
		}
		h.Do("agent", "command", id, "ping", "--timeout", rig.Timeout.String()).OK()
		other.Do("rotate").OK()

		if shown := h.Do("settings", "set", "max_certificates", "1001").OK().Stdout; !strings.Contains(shown, "1001") {
			t.Errorf("the settings are:\n%s", shown)
		}
		h.Do("agent", "unflag", id).OK()
		scout.Do("rotate").OK()
		if flags := h.Agent(id).Flags; len(flags) > 0 {
			t.Errorf("the flags are %q", flags)
		}
		scout.Do("rotate").Fails(fault.Unreachable, "1001 unexpired certificates")
		scout.Stop()
		scout.Enroll(h.Invite("--recover", id), "--replace").OK()
	})
}

func TestRevocationCutsAtOnceHoweverManyCertificatesThereAre(t *testing.T) {
	rows := size(5000, 1_000_000)
	onBothDatabases(t, func(t *testing.T, h *openHub) {
		h.Serve()
		scout, other := h.Connect(), h.Enroll()
		id := scout.Status().AgentID
		scout.Do("rotate").OK()
		h.Stop()
		h.plant(id, rows, "retired")
		h.Serve().AwaitConnected(id, true)

		timed := func(what string, work func()) {
			began := time.Now()
			work()
			t.Logf("%s took %s", what, time.Since(began).Round(time.Millisecond))
		}
		timed("a refused rotation", func() { scout.Do("rotate").Fails(fault.Unreachable, "max_certificates") })
		timed("another agent's rotation", func() { other.Do("rotate").OK() })
		timed("the revocation and the cut", func() { h.Do("agent", "revoke", id).OK(); scout.AwaitConnected(false) })
		timed("another agent's next rotation", func() { other.Do("rotate").OK() })
		for _, cert := range []*x509.Certificate{scout.Certificate(), planted(1), planted(rows / 2), planted(rows)} {
			if response, err := askOCSP(t, scout, cert); err != nil || response.Status != ocsp.Revoked {
				t.Errorf("OCSP of %x: %+v, %v", cert.SerialNumber, response, err)
			}
		}
		h.Do("agent", "revoke", other.Status().AgentID).OK()
		timed("the CRL", func() { awaitInCRL(t, scout, scout.Certificate(), other.Certificate(), planted(rows)) })
		timed("agent show", func() { h.Do("agent", "show", id).OK() })
		timed("pruning", func() { h.Do("agent", "prune", "--unseen", "1ms").OK() })
		awaitInCRL(t, scout, scout.Certificate(), other.Certificate(), planted(rows))
		if rewritten := h.count("certificates WHERE state = 'revoked'"); rewritten > 4100 {
			t.Errorf("%d rows were rewritten, which holds other writers up", rewritten)
		}
	})
}

func TestTheCRLStaysUsableAfterAReleaseRevokedVeryManyCertificates(t *testing.T) {
	rows := size(5000, 1_000_000)
	onBothDatabases(t, func(t *testing.T, h *openHub) {
		h.Serve()
		scout, other := h.Enroll(), h.Enroll()
		for _, s := range []*programs.Scout{other, scout} {
			s.Do("rotate").OK()
			h.Do("agent", "revoke", s.Status().AgentID).OK()
		}
		h.Stop()
		h.plant(scout.Status().AgentID, rows, "revoked")
		h.Serve()
		awaitInCRL(t, scout, scout.Certificate(), other.Certificate(), planted(rows))
		if warned := strings.Contains(h.Do("ca", "status", "--json").Stdout, "crl_full"); warned != *full {
			t.Errorf("warns that the CRL is full: %t", warned)
		}
	})
}

func TestAHubDeletesExpiredCertificatesAndRefusesThemAfterwards(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, h *openHub) {
		h.Serve()
		scout, image := h.Enroll(), programs.NewScout(t)
		programs.Command{Args: []string{"cp", "-a", scout.Dir, image.Dir}}.Run(t).OK()
		scout.Do("rotate").OK()
		h.Stop()
		rows := size(1200, 100_000)
		h.exec(`UPDATE certificates SET not_after = 1, ended_at = 1 WHERE state = 'retired'`)
		h.exec(`UPDATE hub_certificates SET not_after = 1`)
		h.plant(scout.Status().AgentID, rows, "retired")
		h.Serve()
		rig.Eventually(t, "the deletion to be recorded", func() bool {
			var deleted int64
			for _, event := range h.Events("--action", "cert.expire") {
				deleted += event.Count
			}
			return deleted == int64(rows)+2
		})
		if left := h.count("certificates"); left != 1 {
			t.Errorf("%d certificates are left", left)
		}
		image.Do("rotate").Fails(fault.Denied, "replaced by a newer one")
		if _, err := askOCSP(t, scout, image.Certificate()); err != (ocsp.ResponseError{Status: ocsp.Unauthorized}) { //nolint:errorlint // it is never wrapped
			t.Errorf("OCSP: %v", err)
		}
		scout.Do("rotate").OK()
	})
}

func TestAHubWhoseClockIs400DaysAheadDeletesOnlyWhatIsOld(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, h *openHub) {
		h.SetClock(0).Serve()
		idle, revoked := h.Enroll(), h.Enroll()
		revoked.Do("rotate").OK()
		h.Do("agent", "revoke", revoked.Status().AgentID).OK()
		backup := filepath.Join(t.TempDir(), "backup")
		h.Do("backup", backup).OK()
		h.Stop()

		h.SetClock(400 * span.Day)
		for _, restore := range []bool{false, false, true} {
			if restore {
				rig.OK(t, os.RemoveAll(h.Dir))
				h.useNewDatabase()
				h.Do("restore", backup).OK()
			}
			h.exec(`INSERT INTO events (at, action, actor, address, detail, count) VALUES (%d, 'old', '', '', '', 1), (%d, 'young', '', '', '', 1)`,
				time.Now().Add(-366*span.Day).UnixMilli(), time.Now().Add(-364*span.Day).UnixMilli())
			young := h.count(`events WHERE action IN ('young', 'agent.enroll')`)
			h.Serve()
			rig.Eventually(t, "the sweep", func() bool { return h.count(`events WHERE action = 'old'`) == 0 })
			h.Do("agent", "prune", "--unseen", "1h").OK()
			h.Stop()
			if h.count(`events WHERE action IN ('young', 'agent.enroll')`) != young || h.count(`events WHERE action = 'audit.expire'`) == 0 {
				t.Errorf("young events are gone, or the deletion is not recorded")
			}
			if h.count("certificates") != 3 || h.count("agents WHERE pruned") != 0 {
				t.Errorf("certificates or agents are gone")
			}
		}
		store := must(sqlstore.Open(t.Context(), h.location))(t)
		defer store.Close()
		if listed := must(store.Revoked(t.Context(), pki.CertificateFingerprint(caOf(t, idle)), time.Now().Add(400*span.Day)))(t); len(listed) != 2 {
			t.Errorf("the CRL lists %v", listed)
		}
	})
}
