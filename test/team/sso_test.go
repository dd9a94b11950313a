package team

import (
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/openid"
	"cyphers.example/scout/test/rig/programs"
)

var ada = openid.Person{Subject: "4711", Email: "ada@example.org", Groups: []string{"staff", "pki"}}

// signOn is a Hub with single sign-on, and a laptop that trusts the provider.
type signOn struct {
	*programs.Hub
	provider *openid.Provider
	laptop   *programs.Laptop
}

func startSignOn(t *testing.T) signOn {
	s := signOn{Hub: programs.NewHub(t), provider: openid.Start(t), laptop: programs.NewLaptop(t)}
	s.Env, s.laptop.Env = s.provider.Env, append(s.laptop.Env, s.provider.Env...)
	s.Init().Serve()
	s.login(ada).Fails(fault.Usage, "has no single sign-on")
	s.set().OK()
	return s
}

func (s signOn) set(args ...string) programs.Result {
	return s.Do(append([]string{
		"sso", "set", "--issuer", s.provider.URL, "--client-id", openid.Client, "--role", "viewer=staff", "--role", "admin=pki", "--role", "enroller=web",
	}, args...)...)
}

func (s signOn) login(person openid.Person) programs.Result {
	s.provider.Expect(person)
	return s.laptop.Do("login", s.AdminAddr, "--ca-fingerprint", s.Pin(), "--sso")
}

// startLogin returns the link that the person is to open.
func (s signOn) startLogin(t *testing.T, args ...string) (*programs.Process, string) {
	login, link := s.laptop.Command(append([]string{"login"}, args...)...).Start(t), regexp.MustCompile(`  https://\S+\n`)
	rig.Eventually(t, "the link", func() bool { return link.MatchString(login.Log()) || login.Exited() })
	return login, strings.TrimSpace(link.FindString(login.Log()))
}

func (s signOn) byDevice(t *testing.T, args ...string) {
	login, link := s.startLogin(t, append(args, "--no-browser")...)
	s.provider.Visit(link)
	login.Wait().OK()
}

func TestBothFlowsOfSingleSignOn(t *testing.T) {
	t.Parallel()
	s := startSignOn(t)
	s.login(ada).OK()
	if me := whoami(s.laptop); me.Name != "sso:4711" || me.Role != "admin" || me.FullName != ada.Email {
		t.Errorf("by the code flow: %+v", me)
	}
	s.laptop.Do("token", "create").OK()
	if events := s.Events("--action", "token.create"); len(events) != 1 || events[0].Actor != "sso:4711" || events[0].ActorName != ada.Email {
		t.Errorf("audited as %+v", events)
	}
	s.laptop.Do("user", "passwd").Fails(fault.Usage, "change it at the provider")
	s.Do("user", "add", "sso:4711", "--password", programs.Password).Fails(fault.Usage, "colon")

	// New settings end the session. The next login needs no flags, and is held to the new limits.
	s.set("--segment", "web", "--max-uses", "2").OK()
	s.laptop.Do("whoami").Fails(fault.Denied, "the session has ended")
	s.provider.Expect(openid.Person{Subject: "@node", Groups: []string{"web"}})
	s.byDevice(t)
	if me := whoami(s.laptop); me.Name != "sso:@node" || me.Role != "enroller" {
		t.Errorf("by the device flow: %+v", me)
	}
	s.laptop.Do("token", "create", "--segment", "db").Fails(fault.Denied, `the segment "db"`)
	s.laptop.Do("token", "create", "--segment", "web").OK()

	s.Do("sso", "remove").OK()
	s.laptop.Do("whoami").Fails(fault.Denied, "the session has ended")
	s.Do("sso", "set", "--issuer", s.provider.URL+"/typo", "--client-id", "x", "--role", "admin=a").Fails(fault.Usage, "cannot fetch the keys")
}

func TestSingleSignOnRefusesEveryWrongToken(t *testing.T) {
	t.Parallel()
	s := startSignOn(t)
	s.login(openid.Person{Subject: "eve", Groups: []string{"PKI", "guests"}}).Fails(fault.Denied, "none of the groups")
	s.login(openid.Person{Subject: "eve", Groups: ada.Groups, Nonce: "another login's"}).Fails(fault.Denied, "nonce")
	s.login(openid.Person{Subject: "eve", Groups: ada.Groups, Expired: true}).Fails(fault.Denied, "expired")
	if _, err := os.Stat(profilePath(s.laptop)); err == nil {
		t.Error("a refused login left a profile")
	}

	hub := rig.Must(client.New(client.Config{URL: s.AdminAddr, Pin: rig.Must(pki.ParseFingerprint(s.Pin()))}))
	defer hub.Close()
	present := func(token join.Token, refusal string) {
		t.Helper()
		_, err := client.Call(t.Context(), hub, wire.StartSSOSession, auth.SSORequest{IDToken: token})
		if refusal == "" && err != nil || refusal != "" && (fault.KindOf(err) != fault.Denied || !strings.Contains(err.Error(), refusal)) {
			t.Errorf("got %v, want %q", err, refusal)
		}
	}
	elsewhere := openid.Start(t)
	elsewhere.Expect(ada)
	s.provider.Expect(ada)
	used := s.provider.Token(openid.Client)
	present(used, "")
	present(used, "used before")
	present(elsewhere.Token(openid.Client), "another issuer")
	present(s.provider.Token(openid.OtherClient), "another client")
	present(used[:len(used)-8]+"AAAAAAAA", "not signed")
	rig.Eventually(t, "the refusals in the audit log", func() bool {
		return slices.ContainsFunc(s.Events("--action", "login.refuse"), func(e audit.Event) bool { return e.Actor == "sso:eve" })
	})

	// No backup says which tokens were used.
	file := filepath.Join(t.TempDir(), "backup")
	s.Do("backup", file).OK()
	s.Stop().OK()
	if strings.Contains(s.Log(), string(used[len(used)-40:])) {
		t.Error("the Hub's log holds an ID token")
	}
	rig.OK(t, os.RemoveAll(s.Dir))
	s.Do("restore", file).OK()
	s.Serve()
	present(used, "before the Hub was restored")
	present(s.provider.Token(openid.Client), "")
}

// A Hub that is taken over can name the client of any other deployment, and sees all that the laptop sends.
func TestATokenFromALoginToOneDeploymentIsNoUseAtAnother(t *testing.T) {
	t.Parallel()
	s, staging := startSignOn(t), programs.StartHub(t)
	own, foreign := rig.Must(pki.ParseFingerprint(s.Pin())), rig.Must(pki.ParseFingerprint(staging.Pin()))
	hub := rig.Must(client.New(client.Config{URL: s.AdminAddr, Pin: own}))
	defer hub.Close()
	s.provider.Expect(ada)
	here, there := access.NonceParts{Secret: "s", Host: "127.0.0.1", Pin: own}, access.NonceParts{Secret: "s", Host: "127.0.0.1", Pin: foreign}
	byName, byOtherName := access.NonceParts{Secret: "s", Host: "127.0.0.1"}, access.NonceParts{Secret: "s", Host: "staging.example"}
	for _, c := range []struct {
		hashed, sent access.NonceParts
		refusal      string
	}{
		{here, here, ""}, {byName, byName, ""},
		{there, there, "another Hub"}, {byOtherName, byOtherName, "another Hub"},
		{there, here, "nonce"}, {byOtherName, byName, "nonce"}, {there, access.NonceParts{}, "nonce"},
	} {
		_, err := client.Call(t.Context(), hub, wire.StartSSOSession, auth.SSORequest{IDToken: s.provider.TokenWith(c.hashed.Nonce()), Nonce: c.sent})
		if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%+v: %v", c, err)
		}
	}

	s.login(ada).OK()
	s.Do("sso", "set", "--issuer", s.provider.URL, "--client-id", openid.OtherClient, "--role", "admin=pki").OK()
	s.laptop.Do("login", "--no-browser").Fails(fault.Trust, `the client "wiki"`, `before of "scout"`)
	s.byDevice(t, "--ca-fingerprint", s.Pin())
}

func TestOnlyTheProvidersAnswerEndsTheWaitForTheBrowser(t *testing.T) {
	t.Parallel()
	s := startSignOn(t)
	s.provider.Expect(ada)
	s.laptop.Env = append(s.laptop.Env, "BROWSER=true")
	login, link := s.startLogin(t, s.AdminAddr, "--ca-fingerprint", s.Pin(), "--sso")
	s.provider.Visit(rig.Must(url.Parse(link)).Query().Get("redirect_uri") + "?state=guessed&code=planted")
	s.provider.Visit(link)
	login.Wait().OK()
}
