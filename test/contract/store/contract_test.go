package store

import (
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"iter"
	"net/netip"
	"path/filepath"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/postgres"
)

// contract is what both databases do. Each clause gets an empty one.
var contract = []func(*testing.T, *database){
	anAgentComesBackAsItWasStored, aFamilyHasItsLiveCertificatesAndThePresentedOne, aStaleChangeIsRefusedWhole,
	aChangeThatFailsMidwayLeavesNothingAndSparesItsBatch, racingHubsSpendATokenOnlyAsOftenAsItAllows,
	revocationCoversRetiredCertificatesAndRecoveryTokens, tokensAreListedInOrderAndRevokedByID,
	ofRacingEditsOneWinsEachVersion, eventsAreFilteredPagedAndForgotten, repeatedRefusalsShareARow,
	membersAreFilteredAndPagedInByteOrder, theCensusCountsEachSort, pruningLeavesOnlyWhatBlocksAdoption,
	theLatestSightingWinsUnlessItsClockWasWrong, reportsAreKeptByKindUpToTheLimit, anyTextIsStoredAsText,
	flagsAreRaisedOnceCountedAndCleared, theRetentionClockStartsFromTheDataAndMovesOnce, aClockFarAheadDropsNoRevocation,
	onlyWhatTheFloorCoversIsDeleted, deletedEventsAreCountedInOneRow, aRevocationCoversMoreRowsThanItRewrites,
	hubCertificatesAreRevokedOnce, aNodeIsListedAsItAnnouncedItself,
	workloadCertificatesEndWithTheirAgentAndAreInBackups, aRevocationFindsOrPreventsEachWorkloadCertificate,
	workloadCertificatesAreForgottenByTheRetentionClock, workloadCertificatesAreListedByRuleAndWarningsCounted,
	eventsComeByIDWhateverTheirTimes, aGrownCountGetsANewIDOnce, noIDIsGivenOutTwice, sessionsAreBoundedAndAnIDTokenIsSpentOnce, documentsChangeAsOne,
	hubsThatStartAtOnceMigrateOnce, aSchemaFromANewerReleaseIsRefused, lookingAtAnUnusedDatabaseCreatesNothing, aClosedStoreSaysTryAgain,
	anImportThatFailsLeavesTheDatabaseEmpty, anImportNeedsAnEmptyDatabase, requestsToReturnAreListedAndEndWithARestore, anExportIsOfOneMomentAndHoldsUpNoWriter,
}

func TestContract(t *testing.T) {
	t.Parallel()
	for name, sort := range sorts(t) {
		clauses := contract
		if name == "PostgreSQL" { // SQLite has one writer
			clauses = append(slices.Clone(clauses), recordingWaitsOnlyForItsOwnAgent)
		}
		for _, clause := range clauses {
			function := runtime.FuncForPC(reflect.ValueOf(clause).Pointer()).Name()
			t.Run(name+"/"+function[strings.LastIndex(function, ".")+1:], func(t *testing.T) {
				t.Parallel()
				clause(t, sort(t))
			})
		}
	}
}

// sorts gives a maker of empty databases for each sort.
func sorts(t *testing.T) map[string]func(*testing.T) *database {
	server := postgres.Start(t)
	return map[string]func(*testing.T) *database{
		"SQLite":     func(t *testing.T) *database { return &database{t, "sqlite", filepath.Join(t.TempDir(), "hub.db")} },
		"PostgreSQL": func(t *testing.T) *database { return &database{t, "pgx", server.NewDatabase(t)} },
	}
}

type database struct {
	t                *testing.T
	driver, location string
}

// open gives one more Hub's view of the database.
func (d *database) open() store {
	d.t.Helper()
	s, err := sqlstore.Open(d.t.Context(), d.location)
	ok(d.t, err)
	d.t.Cleanup(func() { ok(d.t, s.Close()) })
	return store{s, d.t}
}

// exec goes behind the store's back.
func (d *database) exec(statement string) error {
	db, err := sql.Open(d.driver, d.location)
	ok(d.t, err)
	defer db.Close()
	_, err = db.Exec(statement)
	return err
}

type store struct {
	*sqlstore.Store
	t *testing.T
}

var (
	epoch        = time.Date(2027, 1, 1, 12, 0, 0, 123e6, time.UTC)
	ourCA, newCA = fingerprint(), fingerprint()
	alice        = audit.Origin{Actor: "alice", Addr: netip.MustParseAddr("2001:db8::7")}
)

func hours(n int) time.Time { return epoch.Add(time.Duration(n) * time.Hour) }

func fingerprint() pki.Fingerprint {
	var sum [32]byte
	_, _ = rand.Read(sum[:])
	return rig.Must(pki.ParseFingerprint(fmt.Sprintf("%x", sum)))
}

func certificate(state lineage.State) lineage.Certificate {
	c := lineage.Certificate{
		Summary: lineage.Summary{Serial: pki.NewSerial(1), CA: ourCA, Validity: identity.Validity{NotBefore: epoch, NotAfter: hours(100)}},
		DER:     []byte{0x30, 0, 0xff}, Key: fingerprint(), Token: "digest", State: state, IssuedAt: epoch,
	}
	if !c.Live() {
		c.EndedAt = hours(1)
	}
	return c
}

// enrollment is a new agent with every field set, and its certificate.
func enrollment(id identity.AgentID) lineage.Change {
	cert := certificate(lineage.Active)
	return lineage.Change{
		Agent: lineage.Agent{
			ID:      id,
			Profile: identity.Profile{Name: "東京-01", Hostname: "tokyo", Segment: "edge", Location: "rack 4", Labels: identity.Labels{"role": "db"}},
			Bound:   lineage.Binding{Name: "東京-01", Segment: "edge", Labels: identity.Labels{"role": "db"}},
			Chip:    rig.Must(attest.ParseChip(fingerprint().String())), Current: cert.Summary, Sealed: true, PCRs: 1<<23 | 1,
			Highest: 1<<47 + 1, Floor: 1 << 47, EnrolledAt: hours(-1), SeenAt: epoch,
		},
		Added:  []lineage.Certificate{cert},
		Events: []audit.Event{alice.Did("agent.enroll", epoch, "enrolled").About(id)},
	}
}

// enroll stores an agent, and returns it with the revision that it then has.
func (s store) enroll(id identity.AgentID, edits ...func(*lineage.Change)) lineage.Agent {
	s.t.Helper()
	change := enrollment(id)
	for _, edit := range edits {
		edit(&change)
	}
	ok(s.t, s.Commit(s.t.Context(), change))
	change.Agent.Revision++
	return change.Agent
}

func (s store) token(uses int, recovers identity.AgentID) lineage.TokenRecord {
	s.t.Helper()
	grant := lineage.TokenRecord{
		CreatedAt: epoch, CreatedBy: "alice", ExpiresAt: hours(1), Uses: uses, Recovers: recovers,
		Binding: lineage.Binding{Segment: "edge"}, RequireTPM: true, AllowSealed: true, NoEKCert: true, Chip: rig.Must(attest.ParseChip(fingerprint().String())),
	}
	grant.Mint()
	ok(s.t, s.AddToken(s.t.Context(), grant, alice.Did("token.create", epoch, "made")))
	return grant
}

func (s store) family(id identity.AgentID, presented pki.Serial) lineage.AgentRecord {
	return rig.Must(s.Family(s.t.Context(), id, presented))
}

// events are as they were written, without the ids that the store gave them.
func (s store) events(filter audit.Filter) []audit.Event {
	events := all(s.Events(s.t.Context(), filter))
	for i := range events {
		events[i].ID, events[i].FirstID = 0, 0
	}
	return events
}

func (s store) changes() int64 { return rig.Must(s.Changes(s.t.Context())) }

// together runs n jobs at once, and counts those that succeed. The others may fail only with allowed.
func together(t *testing.T, n int, allowed error, job func(i int) error) (succeeded int) {
	t.Helper()
	errs := make([]error, n)
	var jobs sync.WaitGroup
	for i := range n {
		jobs.Go(func() { errs[i] = job(i) })
	}
	jobs.Wait()
	for _, err := range errs {
		if err == nil {
			succeeded++
		} else {
			is(t, err, allowed)
		}
	}
	return succeeded
}

func all[T any](rows iter.Seq2[T, error]) (list []T) {
	for row, err := range rows {
		list = append(list, rig.Must(row, err))
	}
	return list
}

func failure[T any](_ T, err error) error { return err }

func ok(t *testing.T, err error) {
	t.Helper()
	is(t, err, nil)
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got the error %v, want %v", err, want)
	}
}

func refused(t *testing.T, err error, kind fault.Kind, text string) {
	t.Helper()
	if fault.KindOf(err) != kind || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, of kind %d; want kind %d with %q", err, fault.KindOf(err), kind, text)
	}
}

func same[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmp.Exporter(func(reflect.Type) bool { return true })); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}
