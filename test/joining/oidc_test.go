package joining

import (
	"crypto/x509"
	"encoding/base64"
	"maps"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"cyphers.example/scout/app/joining"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
	"cyphers.example/scout/test/rig/issuer"
)

func TestAJoinAssignsTheRulesFactsAndIsRepeatable(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *site) {
		key := newKey()
		ask := func() (hubtest.Credential, error) {
			return s.send("cloud", key, s.issuer.Token(s.audience(key), machine("7")))
		}
		first, again := rig.Must(ask()), rig.Must(ask())
		agent := s.Agent(first.AgentID)
		want := lineage.Binding{Name: "vm-7", Segment: "web", Labels: identity.Labels{"project": "123"}}
		if !reflect.DeepEqual(agent.Bound, want) || agent.Name != "vm-7" || agent.Segment != "web" {
			t.Errorf("the agent is %+v", agent)
		}
		if named := lineage.JoinedAs(first.Cert); named != agent.Joined || named.Rule != "cloud" || len(named.Instance) != 64 {
			t.Errorf("the certificate names %+v, and the agent is %+v", named, agent.Joined)
		}
		if again.EnrollReply != first.EnrollReply || s.audited("agent.join", `the join rule cloud, for the instance "7"`) != 1 {
			t.Error("the repeat was not the same join")
		}
		s.pass(s.Settings.CertLifetime.Duration())
		late := rig.Must(ask())
		if late.AgentID != first.AgentID || late.Cert.Equal(first.Cert) || len(s.Agent(late.AgentID).Flags()) > 0 {
			t.Error("a late repeat did not get a fresh certificate for the same agent")
		}

		rig.Must(s.Joining.Remove(t.Context(), setup.Operator, "cloud"))
		s.refuses("no such rule", "cloud", "8")
		rig.OK(t, s.present(late))
	})
}

func TestBadTokensAreRefusedAlike(t *testing.T) {
	t.Parallel()
	s, other, key := newSite(t), issuer.Start(t), newKey()
	audience, good := s.audience(key), machine("1")
	with := func(claim string, value any) join.Token {
		claims := maps.Clone(good)
		claims[claim] = value
		return s.issuer.Token(audience, claims)
	}
	payload, encode := s.issuer.Payload(audience, good), base64.RawURLEncoding.EncodeToString
	published := s.issuer.Key()
	asSecret := jose.JSONWebKey{Key: rig.Must(x509.MarshalPKIXPublicKey(published.Public().Key)), KeyID: published.KeyID, Algorithm: "HS256"}
	posing := other.Key()
	posing.KeyID = published.KeyID

	for _, c := range []struct {
		reason string
		token  join.Token
	}{
		{"audience is for another key", s.issuer.Token(s.audience(newKey()), good)},
		{"or another deployment", s.issuer.Token(join.AudienceFor(hubtest.Start(t).Pins().CA, pki.KeyFingerprint(key.Public())), good)},
		{"audience", with("aud", nil)},
		{"audience", with("aud", []string{"sts"})},
		{"names another issuer", other.Token(audience, good)},
		{"names another issuer", with("iss", other.URL)},
		{"not signed by a key of the issuer", issuer.Sign(other.Key(), payload)},
		{"not signed by a key of the issuer", issuer.Sign(posing, payload)},
		{"cloud: the claim project differs", with("project", "124")},
		{"the claim project is missing", with("project", nil)},
		{"the claim project is not a string", with("project", 123)},
		{"the claim project is not a string", with("project", []string{"123"})},
		{"the claim /vm/id is missing", with("vm", "1")},
		{"the claim /vm/id is not a string", with("vm", issuer.Claims{"id": 1})},
		{"the claim /vm/id is empty", with("vm", issuer.Claims{"id": ""})},
		{"does not fit", with("vm", issuer.Claims{"id": "a\x00"})},
		{"has expired", with("exp", s.Now().Unix()-1)},
		{"has no expiry", with("exp", nil)},
		{"not valid yet", with("nbf", s.Now().Add(time.Hour).Unix())},
		{"public-key algorithm", join.Token(encode([]byte(`{"alg":"none"}`)) + "." + encode(payload) + ".")},
		{"public-key algorithm", issuer.Sign(asSecret, payload)},
		{"public-key algorithm", "junk"},
	} {
		s.refused(c.reason, func() error { return errOf(s.send("cloud", key, c.token)) })
	}
	s.AddJoinRule(join.Rule{Name: "metal", TPM: true})
	s.refuses("the rule takes a TPM", "metal", "1")
	s.refuses("there is no such rule", "nothing", "1")
	if other.Fetches.Load() != 0 {
		t.Error("the Hub asked the issuer that a token named")
	}
	rig.Must(s.send("cloud", key, with("aud", []join.Audience{"other", audience})))
}

func TestOneOfFiftyRacingKeysWins(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *site) {
		s.AddJoinRule(s.rule("other"))
		errs := make([]error, 50)
		var racing sync.WaitGroup
		for i := range errs {
			racing.Go(func() { _, errs[i] = s.join([]lineage.JoinRule{"cloud", "other"}[i%2], "1") })
		}
		racing.Wait()
		lost := slices.DeleteFunc(errs, func(err error) bool { return fault.CodeOf(err) != fault.JoinRefused })
		if len(lost) != 49 || len(s.agents()) != 1 || s.audited("join.refuse", "a second key") != 49 {
			t.Fatalf("%d were refused, and there are %d agents", len(lost), len(s.agents()))
		}

		// This key reads that the instance is free, and another takes it before the commit.
		s.Store.AfterFamily.Store(new(func() { s.joined("cloud", "2") }))
		wantCode(t, errOf(s.join("cloud", "2")), fault.JoinRefused)
	})
}

func TestRulesThatAdmitStrangersAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	private := string(rig.Must(s.issuer.Key().MarshalJSON()))
	for name, spoil := range map[string]func(*join.Rule){
		"no claim":          func(r *join.Rule) { r.OIDC.Claims = nil },
		"only the issuer":   func(r *join.Rule) { r.OIDC.Claims = map[join.Claim]string{"iss": string(s.issuer.URL)} },
		"an empty claim":    func(r *join.Rule) { r.OIDC.Claims["project"] = "" },
		"no instance claim": func(r *join.Rule) { r.OIDC.InstanceClaim = "" },
		"the audience":      func(r *join.Rule) { r.OIDC.InstanceClaim = "/aud" },
		"an audience":       func(r *join.Rule) { r.OIDC.InstanceClaim = "/aud/0" },
		"a bad pointer":     func(r *join.Rule) { r.OIDC.InstanceClaim = "/a~2" },
		"plain HTTP":        func(r *join.Rule) { r.OIDC.Issuer = "http://127.0.0.1" },
		"two proofs":        func(r *join.Rule) { r.TPM = true },
		"no proof":          func(r *join.Rule) { r.OIDC = nil },
		"an open brace":     func(r *join.Rule) { r.Assigns.Name = "{sub" },
		"a hasty rejoin":    func(r *join.Rule) { r.OIDC.RejoinAfter = join.MinUnseen - 1 },
		"a private key":     func(r *join.Rule) { r.OIDC.JWKS = `{"keys":[` + private + `]}` },
		"a symmetric key":   func(r *join.Rule) { r.OIDC.JWKS = `{"keys":[{"kty":"oct","k":"c2VjcmV0"}]}` },
		"another's name":    func(r *join.Rule) { r.Name, r.Assigns.Segment = "cloud", "db" },
	} {
		rule := s.rule("new")
		spoil(&rule)
		if _, err := s.Joining.Add(t.Context(), setup.Operator, joining.AddRequest{Rule: rule}); fault.KindOf(err) != fault.Usage {
			t.Errorf("%s: %v", name, err)
		}
	}
	rig.Must(s.Joining.Add(t.Context(), setup.Operator, joining.AddRequest{Rule: s.rule("cloud")}))
	if s.audited("join.add", "") != 1 {
		t.Error("the rules have changed")
	}

	rig.OK(t, s.Store.Announce(t.Context(), ports.Node{ID: "old", Name: "old", SeenAt: s.Now(), FeatureLevel: 3}))
	wantCode(t, errOf(s.Joining.Add(t.Context(), setup.Operator, joining.AddRequest{Rule: s.rule("new")})), fault.Conflict)
}

func TestAnIssuerChangesItsKeysAndIsAway(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.issuer.Away.Store(true)
	wantCode(t, errOf(s.join("cloud", "1")), fault.Unavailable)
	s.issuer.Away.Store(false)
	s.pass(11 * time.Second)
	s.joined("cloud", "1")

	s.issuer.Away.Store(true)
	s.pass(time.Minute)
	s.joined("cloud", "2") // from the cache
	withdrawn := s.issuer.Key()
	s.issuer.ChangeKey()
	wantCode(t, errOf(s.join("cloud", "3")), fault.Unavailable)
	s.issuer.Away.Store(false)
	s.pass(11 * time.Second)
	s.joined("cloud", "3")

	signedBy := func(signer jose.JSONWebKey) func() error {
		key := newKey()
		return func() error {
			return errOf(s.send("cloud", key, issuer.Sign(signer, s.issuer.Payload(s.audience(key), machine("4")))))
		}
	}
	s.refused("not signed", signedBy(withdrawn))
	// No token with the new key comes, so only the cache's age ends the old one.
	withdrawn = s.issuer.Key()
	s.issuer.ChangeKey()
	s.pass(16 * time.Minute)
	s.refused("not signed", signedBy(withdrawn))
}

func TestStrangersCannotMakeTheHubFetchKeysOften(t *testing.T) {
	t.Parallel()
	s, stranger, key := newSite(t), issuer.Start(t), newKey()
	frozen := time.Now()
	s.Clock = func() time.Time { return frozen }
	for round := range int64(4) {
		s.issuer.Away.Store(round >= 2)
		var asking sync.WaitGroup
		for range 50 {
			stranger.ChangeKey()
			token := stranger.Token(s.audience(key), issuer.Claims{"iss": s.issuer.URL})
			asking.Go(func() {
				if _, err := s.send("cloud", key, token); err == nil {
					t.Error("a stranger joined")
				}
			})
		}
		asking.Wait()
		if fetches := s.issuer.Fetches.Load(); fetches != round+1 {
			t.Fatalf("%d fetches in %d pauses", fetches, round+1)
		}
		s.pass(10 * time.Second)
	}
}

func TestKeysFromAFileAreNeverFetched(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	rule := s.rule("cloud")
	rule.OIDC.JWKS = s.issuer.JWKS()
	s.AddJoinRule(rule)
	s.joined("cloud", "1")
	s.issuer.ChangeKey()
	s.refuses("not signed", "cloud", "2")
	if s.issuer.Fetches.Load() != 0 {
		t.Error("the Hub asked the issuer")
	}
}
