package store

import (
	"fmt"
	"testing"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func anAgentComesBackAsItWasStored(t *testing.T, db *database) {
	s, change := db.open(), enrollment("a")
	same(t, "an unknown agent", s.family("a", pki.Serial{}), lineage.AgentRecord{Agent: lineage.Agent{ID: "a"}})
	ok(t, s.Commit(t.Context(), change))
	change.Agent.Revision = 1
	other := db.open()
	same(t, "the family", other.family("a", pki.Serial{}), lineage.AgentRecord{Agent: change.Agent, Certificates: change.Added})
	same(t, "its events", other.events(audit.Filter{}), change.Events)

	next := enrollment("a").Agent
	next.Revision, next.Name, next.CloneSuspected, next.RevokedAt = 1, "renamed", true, hours(2)
	ok(t, s.Commit(t.Context(), lineage.Change{Agent: next}))
	next.Revision = 2
	same(t, "the changed agent", other.family("a", pki.Serial{}).Agent, next)
}

func aFamilyHasItsLiveCertificatesAndThePresentedOne(t *testing.T, db *database) {
	s := db.open()
	older, retired, active, newer := certificate(lineage.Candidate), certificate(lineage.Retired), certificate(lineage.Active), certificate(lineage.Candidate)
	agent := s.enroll("a", func(c *lineage.Change) { c.Added = []lineage.Certificate{older, retired, active, newer} })
	foreign := certificate(lineage.Retired)
	s.enroll("b", func(c *lineage.Change) { c.Added = append(c.Added, foreign) })

	for _, presented := range []pki.Serial{{}, active.Serial, foreign.Serial, pki.NewSerial(9)} {
		same(t, "the live ones", s.family("a", presented).Certificates, []lineage.Certificate{older, active, newer})
	}
	same(t, "with a retired one", s.family("a", retired.Serial).Certificates, []lineage.Certificate{older, active, newer, retired})

	active.State, active.EndedAt = lineage.Retired, hours(3)
	ok(t, s.Commit(t.Context(), lineage.Change{Agent: agent, Moved: []lineage.Certificate{active}}))
	same(t, "the newest", rig.Must(s.Certificates(t.Context(), "a", 3)), []lineage.Certificate{newer, active, retired})
	same(t, "the ended", rig.Must(s.Ended(t.Context(), []pki.Serial{newer.Serial, active.Serial, pki.NewSerial(9)})), []lineage.Certificate{active})
	same(t, "the ended of none", rig.Must(s.Ended(t.Context(), nil)), nil)
}

func aStaleChangeIsRefusedWhole(t *testing.T, db *database) {
	s := db.open()
	grant, agent := s.token(1, ""), s.enroll("a")
	before, events := s.family("a", pki.Serial{}), s.events(audit.Filter{})
	for _, revision := range []int64{0, agent.Revision + 1} {
		stale := enrollment("a")
		stale.Agent.Revision, stale.Spend, stale.RevokeAt = revision, grant.Digest, epoch
		is(t, s.Commit(t.Context(), stale), ports.ErrConflict)
	}
	same(t, "the family", s.family("a", pki.Serial{}), before)
	same(t, "the token", rig.Must(s.Token(t.Context(), grant.Digest)), grant)
	same(t, "the events", s.events(audit.Filter{}), events)
}

func aChangeThatFailsMidwayLeavesNothingAndSparesItsBatch(t *testing.T, db *database) {
	s := db.open()
	taken, grant := s.enroll("first").Current.Serial, s.token(100, "")
	errs := make([]error, 30)
	together(t, len(errs), nil, func(i int) error {
		change := enrollment(identity.AgentID(fmt.Sprint(i)))
		switch change.Spend = grant.Digest; i % 3 {
		case 1:
			change.Added[0].Serial = taken
		case 2: // another agent's
			change.Moved = []lineage.Certificate{{Summary: lineage.Summary{Serial: taken}, State: lineage.Retired}}
		}
		errs[i] = s.Commit(t.Context(), change)
		return nil
	})
	for i, err := range errs {
		same(t, "whether it is stored", s.family(identity.AgentID(fmt.Sprint(i)), taken).Agent.Revision == 1, i%3 == 0)
		same(t, "the outcome", fault.KindOf(err), []fault.Kind{0, fault.Internal, fault.Internal}[i%3])
	}
	same(t, "uses", rig.Must(s.Token(t.Context(), grant.Digest)).Used, 10)
	same(t, "events", len(s.events(audit.Filter{Action: "agent.enroll"})), 11)
}

func racingHubsSpendATokenOnlyAsOftenAsItAllows(t *testing.T, db *database) {
	hubs := []store{db.open(), db.open(), db.open()}
	for _, uses := range []int{1, 7} {
		grant := hubs[0].token(uses, "")
		won := together(t, 30, ports.ErrConflict, func(i int) error {
			change := enrollment(identity.AgentID(fmt.Sprint(uses, "-", i)))
			change.Spend = grant.Digest
			return hubs[i%3].Commit(t.Context(), change)
		})
		same(t, "winners", won, uses)
		same(t, "uses", rig.Must(hubs[1].Token(t.Context(), grant.Digest)).Used, uses)
	}
	same(t, "agents", len(all(hubs[2].Members(t.Context(), ports.AgentFilter{}))), 8)
}

func revocationCoversRetiredCertificatesAndRecoveryTokens(t *testing.T, db *database) {
	s := db.open()
	retired, earlier, expired := certificate(lineage.Retired), certificate(lineage.Revoked), certificate(lineage.Retired)
	retired.CA, expired.NotAfter = newCA, hours(4)
	agent := s.enroll("a", func(c *lineage.Change) { c.Added = append(c.Added, retired, earlier, expired) })
	bystander := s.enroll("b")
	own, others := s.token(1, "a"), s.token(1, "b")
	same(t, "a retired one's standing", rig.Must(s.Standing(t.Context(), retired.Serial)), ports.RevocationStatus{CA: newCA})

	before, fresh := s.changes(), certificate(lineage.Candidate)
	ok(t, s.Commit(t.Context(), lineage.Change{Agent: agent, RevokeAt: hours(5), VoidRecovery: true, Added: []lineage.Certificate{fresh}}))
	same(t, "the counter", s.changes(), before+1)
	same(t, "our CA's", rig.Must(s.Revoked(t.Context(), ourCA, hours(5))), []pki.Revocation{{Serial: earlier.Serial, At: hours(1)}, {Serial: agent.Current.Serial, At: hours(5)}})
	same(t, "the other CA's", rig.Must(s.Revoked(t.Context(), newCA, hours(5))), []pki.Revocation{{Serial: retired.Serial, At: hours(5)}})
	same(t, "its standing", rig.Must(s.Standing(t.Context(), retired.Serial)), ports.RevocationStatus{CA: newCA, RevokedAt: hours(5)})
	same(t, "what is live", s.family("a", pki.Serial{}).Certificates, []lineage.Certificate{fresh})
	same(t, "a bystander's standing", rig.Must(s.Standing(t.Context(), bystander.Current.Serial)), ports.RevocationStatus{CA: ourCA})
	same(t, "revoked tokens", []bool{rig.Must(s.Token(t.Context(), own.Digest)).Revoked, rig.Must(s.Token(t.Context(), others.Digest)).Revoked}, []bool{true, false})
}

func tokensAreListedInOrderAndRevokedByID(t *testing.T, db *database) {
	s := db.open()
	grants := []lineage.TokenRecord{s.token(3, ""), s.token(1, "a"), s.token(1, "")}
	event := alice.Did("token.revoke", epoch, "revoked")
	is(t, s.RevokeToken(t.Context(), "unknown", event), ports.ErrNotFound)
	is(t, failure(s.Token(t.Context(), "unknown")), ports.ErrNotFound)
	ok(t, s.RevokeToken(t.Context(), grants[0].ID, event))
	grants[0].Revoked = true
	same(t, "the list", all(s.Tokens(t.Context())), grants)
	same(t, "the events", s.events(audit.Filter{Action: "token.revoke"}), []audit.Event{event})

	for _, digest := range []lineage.Digest{grants[0].Digest, "unknown"} {
		change := enrollment("a")
		change.Spend = digest
		is(t, s.Commit(t.Context(), change), ports.ErrConflict)
	}
	together(t, 600, nil, func(int) error {
		var grant lineage.TokenRecord
		grant.Mint()
		return s.AddToken(t.Context(), grant, event)
	})
	same(t, "tokens over several pages", len(all(s.Tokens(t.Context()))), 603)
}
