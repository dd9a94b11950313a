package bench

import (
	"crypto/x509"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// linear allows for noise, and for indexes that grow deeper. A cost that grew with the square would give 10.
var linear = atMost(1.25)

// archive is a Hub with many agents. A tenth of them are revoked, and another tenth long unseen.
type archive struct {
	*programs.Hub
	size   int
	crlURL string
	// peak is the most MiB that any of its stopped processes had resident.
	peak float64
}

// newArchive writes the agents through the Hub's own rules and store. To save the signing, each
// has the bytes of one real certificate under a serial of its own.
func newArchive(b *testing.B, size int) *archive {
	hub := programs.StartHub(b)
	model := rig.Must(pki.ParseCertificates(rig.Must(os.ReadFile(hub.Enroll().File("agent.crt")))))[0]
	ca := rig.Must(pki.ParseFingerprint(hub.Invite().CA))
	hub.Stop().OK()

	store := rig.Must(sqlstore.Open(b.Context(), filepath.Join(hub.Dir, "hub.db")))
	var group errgroup.Group
	group.SetLimit(256)
	for i := range size {
		group.Go(func() error { return store.Commit(b.Context(), enrolled(i, *model, ca)) })
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
	_ = store.Close()
	return &archive{Hub: hub.Serve(), size: size, crlURL: model.CRLDistributionPoints[0]}
}

func archivedID(i int) identity.AgentID { return identity.DeriveAgentID([]byte(strconv.Itoa(i))) }

func enrolled(i int, cert x509.Certificate, ca pki.Fingerprint) lineage.Change {
	now, host := time.Now(), audit.Origin{Actor: audit.Host}
	if i%10 == 1 {
		now = now.Add(-100 * span.Day)
	}
	grant := lineage.TokenRecord{Uses: 1, ExpiresAt: now.Add(time.Hour)}
	grant.Mint()
	family := lineage.AgentRecord{Agent: lineage.Agent{ID: archivedID(i)}}
	issued := rig.Must(family.Redeem(grant, lineage.IssueRequest{
		Token: grant.Digest, From: host, CA: ca,
		Profile: identity.Profile{Hostname: "host-" + strconv.Itoa(i), Labels: identity.Labels{"role": "web", "site": "north"}},
		Sign: func(_ lineage.Agent, generation pki.Generation) (*x509.Certificate, error) {
			cert.SerialNumber = pki.NewSerial(generation).Int()
			return &cert, nil
		},
	}, now))
	issued.State = lineage.Active
	if i%10 == 0 {
		family.Revoke(host, now)
		issued.State, issued.EndedAt = lineage.Revoked, now
	}
	change, _ := family.Change()
	return lineage.Change{Agent: change.Agent, Added: []lineage.Certificate{issued}, Events: change.Events}
}

// listing runs a command that must print at least so many agents.
func (a *archive) listing(b *testing.B, want int, args ...string) time.Duration {
	return cpuDuring(b, a.Process, func() {
		if got := strings.Count(a.Do(append(args, "--json")...).OK().Stdout, `"agent_id"`); got < want {
			b.Fatalf("%s printed %d agents, want %d", args, got, want)
		}
	})
}

func (a *archive) list(b *testing.B, _ int) time.Duration {
	return a.listing(b, a.size, "agent", "list")
}

// prune runs between two restarts, which empty SQLite's log. Otherwise only the large database
// would fill that log, and pay for copying it back, within the time measured.
func (a *archive) prune(b *testing.B, _ int) time.Duration {
	a.stop(b)
	before := cpuTime(b, a.Serve().Process)
	a.listing(b, a.size/10, "agent", "prune", "--unseen", "90d")
	a.stop(b)
	defer a.Serve()
	return a.CPU() - before
}

func (a *archive) stop(b *testing.B) {
	a.peak = max(a.peak, peakResident.mebibytes(b, a.Process))
	a.Stop().OK()
}

// crl revokes one more agent, so that the list has to be made anew, and fetches it.
func (a *archive) crl(b *testing.B, turn int) time.Duration {
	return cpuDuring(b, a.Process, func() {
		a.Do("agent", "revoke", string(archivedID(10*turn+2))).OK()
		response, err := http.Get(a.crlURL)
		if err != nil {
			b.Fatal(err)
		}
		defer response.Body.Close()
		list := rig.Must(x509.ParseRevocationList(rig.Must(io.ReadAll(response.Body))))
		if got, want := len(list.RevokedCertificateEntries), a.size/10+turn+1; got != want {
			b.Fatalf("the CRL has %d entries, want %d", got, want)
		}
	})
}

func BenchmarkStored(b *testing.B) {
	small, large := newArchive(b, *stored/10), newArchive(b, *stored)
	label := strconv.Itoa(*stored) + " stored: "
	report(b, label+"database", float64(rig.Must(os.Stat(filepath.Join(large.Dir, "hub.db"))).Size())/(1<<20), "MiB", target{})

	for _, job := range []struct {
		name  string
		turns int
		run   func(*archive, *testing.B, int) time.Duration
	}{{"agent list", 3, (*archive).list}, {"a revocation and its CRL", 5, (*archive).crl}, {"agent prune of a tenth", 1, (*archive).prune}} {
		var tenth, whole time.Duration
		for turn := range job.turns {
			tenth += job.run(small, b, turn)
			whole += job.run(large, b, turn)
		}
		report(b, label+job.name+", the Hub's CPU", milliseconds(whole)/float64(job.turns), "ms", target{})
		report(b, label+job.name+", per agent against a tenth", float64(whole)/float64(10*tenth), "×", linear)
	}

	small.Kill()
	full, empty := compare(b, (*server).enroll, serverOf(large.Hub), serverOf(programs.StartHub(b)))
	report(b, label+"CPU per enrollment against an empty Hub", float64(full.cpu)/float64(empty.cpu), "×", atMost(1.1))
	report(b, label+"time per enrollment against an empty Hub", float64(full.elapsed)/float64(empty.elapsed), "×", atMost(1.1))
	large.stop(b)
	report(b, label+"the Hub's peak resident", large.peak, "MiB", atMost(512))
}
