package joining

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hosttest"
	"cyphers.example/scout/test/rig/hubtest"
	"cyphers.example/scout/test/rig/issuer"
	"cyphers.example/scout/test/rig/postgres"
)

// site is a Hub in this process, with an issuer and a rule named cloud.
type site struct {
	*hubtest.Hub
	t       *testing.T
	issuer  *issuer.Issuer
	network *hubtest.Network
	// database, if set, gives each empty database.
	database func() string
}

func newSite(t *testing.T) *site { return newSiteOn(t, nil) }

func newSiteOn(t *testing.T, database func() string) *site {
	return newSiteWith(t, issuer.Start(t), database)
}

func newSiteWith(t *testing.T, provider *issuer.Issuer, database func() string) *site {
	s := &site{t: t, Hub: hubtest.New(t), issuer: provider, database: database}
	s.Issuers, s.issuer.Now, s.network = s.issuer.Transport, s.Now, s.Network()
	s.emptyDatabase()
	s.Bootstrap(setup.Choice{})
	s.AddJoinRule(s.rule("cloud"))
	return s
}

func onBothDatabases(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	t.Run("SQLite", func(t *testing.T) { test(t, newSite(t)) })
	t.Run("PostgreSQL", func(t *testing.T) {
		server := postgres.Start(t)
		test(t, newSiteOn(t, func() string { return server.NewDatabase(t) }))
	})
}

func (s *site) emptyDatabase() {
	location := s.t.TempDir() + "/hub.db"
	if s.database != nil {
		location = s.database()
	}
	store := rig.Must(sqlstore.Open(s.t.Context(), location))
	s.t.Cleanup(func() { _ = store.Close() })
	s.Store = &hubtest.Store{Store: store}
}

// backUp returns what restores the database as it is now.
func (s *site) backUp() (restore func()) {
	var backup bytes.Buffer
	rig.OK(s.t, s.Store.Export(s.t.Context(), &backup))
	taken := s.Now()
	return func() {
		s.emptyDatabase()
		rig.OK(s.t, s.Store.Import(s.t.Context(), bytes.NewReader(backup.Bytes())))
		rig.OK(s.t, state.RecordRestore(s.t.Context(), s.Store, taken, setup.Operator.Did("backup.restore", s.Now(), "")))
		rig.OK(s.t, s.Restart())
	}
}

func (s *site) switchCA() {
	rig.OK(s.t, s.PrepareCA(s.t.Context(), setup.Operator, pki.EncodeCertificates(s.NextCA()...), nil))
	s.NoteBackup()
	rig.OK(s.t, s.SwitchCA(s.t.Context(), setup.Operator))
}

func (s *site) rule(name lineage.JoinRule) join.Rule {
	return join.Rule{
		Name: name, Assigns: lineage.Binding{Name: "vm-{/vm/id}", Segment: "web", Labels: identity.Labels{"project": "{project}"}},
		OIDC: &join.OIDC{Issuer: s.issuer.URL, Claims: map[join.Claim]string{"project": "123"}, InstanceClaim: "/vm/id"},
	}
}

func machine(id string) issuer.Claims {
	return issuer.Claims{"project": "123", "vm": issuer.Claims{"id": id}}
}

func newKey() crypto.Signer { return rig.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader)) }

func (s *site) audience(key crypto.Signer) join.Audience {
	return join.AudienceFor(s.Pins().CA, pki.KeyFingerprint(key.Public()))
}

func (s *site) send(rule lineage.JoinRule, key crypto.Signer, token join.Token) (hubtest.Credential, error) {
	request := message.JoinRequest{Rule: rule, CSR: string(rig.Must(pki.NewRequest("chosen", key))), OIDCToken: token, Segment: "chosen"}
	reply, err := s.Enrollment.Join(s.t.Context(), enrollment.Peer{}, request)
	if err != nil {
		return hubtest.Credential{}, err
	}
	return hubtest.Credential{EnrollReply: reply, Cert: rig.Must(pki.ParseCertificates([]byte(reply.Certificate)))[0]}, nil
}

// join asks with a new key and a good token.
func (s *site) join(rule lineage.JoinRule, id string) (hubtest.Credential, error) {
	key := newKey()
	return s.send(rule, key, s.issuer.Token(s.audience(key), machine(id)))
}

// joined also uses the certificate.
func (s *site) joined(rule lineage.JoinRule, id string) hubtest.Credential {
	s.t.Helper()
	credential, err := s.join(rule, id)
	rig.OK(s.t, err)
	rig.OK(s.t, s.present(credential))
	return credential
}

func (s *site) present(credential hubtest.Credential) error {
	_, err := s.Enrollment.Describe(s.t.Context(), enrollment.Peer{Certificate: credential.Cert})
	return err
}

func (s *site) host(id string) *hosttest.Host {
	host := hosttest.New(s.t, agent.Settings{HubURL: s.Enrollment.URL, Pins: s.Pins(), Join: "cloud"})
	host.Config.OIDCTokens, host.Config.Now = issuer.Machine{Issuer: s.issuer, Claims: machine(id)}, s.Now
	s.network.Attach(&host.Config)
	return host.Restart()
}

func (s *site) pass(d time.Duration) { s.Skew.Add(int64(d)) }

func (s *site) prune() {
	s.pass(time.Second)
	for _, err := range s.Fleet.Prune(s.t.Context(), setup.Operator, fleet.PruneRequest{Unseen: span.Span(time.Millisecond)}) {
		rig.OK(s.t, err)
	}
}

func (s *site) agents() (all []lineage.Agent) {
	for entry, err := range s.Store.Members(s.t.Context(), ports.AgentFilter{}) {
		rig.OK(s.t, err)
		all = append(all, entry.Agent)
	}
	return all
}

// audited counts the events of an action whose detail holds a text.
func (s *site) audited(action audit.Action, text string) (count int64) {
	rig.OK(s.t, s.Enrollment.Refusals.Flush(s.t.Context()))
	for event, err := range s.Store.Events(s.t.Context(), audit.Filter{Action: action}) {
		if rig.OK(s.t, err); strings.Contains(event.Detail, text) {
			count += event.Count
		}
	}
	return count
}

// refused requires that a join makes nothing, tells the host nothing, and audits the reason.
func (s *site) refused(reason string, ask func() error) {
	s.t.Helper()
	before, audited := s.agents(), s.audited("join.refuse", reason)
	err := ask()
	if fault.CodeOf(err) != fault.JoinRefused || err.Error() != "the Hub refuses this join" {
		s.t.Fatalf("%s: the host heard: %v", reason, err)
	}
	if s.audited("join.refuse", reason) <= audited {
		s.t.Errorf("the audit log lacks %q", reason)
	}
	if !slices.EqualFunc(before, s.agents(), func(a, b lineage.Agent) bool { return a.ID == b.ID && a.Revision == b.Revision }) {
		s.t.Errorf("%s: the agents have changed", reason)
	}
}

func (s *site) refuses(reason string, rule lineage.JoinRule, id string) {
	s.t.Helper()
	s.refused(reason, func() error { return errOf(s.join(rule, id)) })
}

func errOf[T any](_ T, err error) error { return err }

func wantCode(t *testing.T, err error, code fault.Code) {
	t.Helper()
	if fault.CodeOf(err) != code {
		t.Fatalf("got %v, want %s", err, code)
	}
}
