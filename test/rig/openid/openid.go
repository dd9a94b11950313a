// Package openid runs ZITADEL's OpenID provider on loopback, over TLS. The protocol is all the library's. Only the login
// form is left out: whoever comes is taken for the person that the test has set.
package openid

import (
	"context"
	"crypto/rand"
	"encoding/pem"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
	"golang.org/x/oauth2"

	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/test/rig"
)

// The public clients that it knows.
const (
	Client      = "scout"
	OtherClient = "wiki"
)

// Person is who logs in, and what the provider does wrong for them.
type Person struct {
	Subject, Email string
	Groups         []string
	// Expired dates the end of the token in the past. Nonce, if set, replaces the one that the client asked for.
	Expired bool
	Nonce   string
}

// Provider is one issuer.
type Provider struct {
	URL string
	// Env makes a program trust it, and gives it a browser that follows redirects.
	Env []string
	// Browser trusts it.
	Browser *http.Client

	t      testing.TB
	store  store
	person atomic.Pointer[Person]
}

// Start starts a provider.
func Start(t testing.TB) *Provider {
	rig.Need(t, "curl")
	routes := http.NewServeMux()
	server := httptest.NewTLSServer(routes)
	t.Cleanup(server.Close)
	p := &Provider{t: t, URL: server.URL, Browser: server.Client()}
	clients := map[string]*storage.Client{}
	for _, id := range []string{Client, OtherClient} {
		clients[id] = storage.NativeClient(id, "http://127.0.0.1/callback")
	}
	p.store = store{storage.NewStorageWithClients(users{p}, clients), p}
	config := &op.Config{
		CodeMethodS256:      true,
		DeviceAuthorization: op.DeviceAuthorizationConfig{Lifetime: rig.Timeout, PollInterval: time.Second, UserFormPath: "/device", UserCode: op.UserCodeBase20},
	}
	_, _ = rand.Read(config.CryptoKey[:])
	provider := rig.Must(op.NewProvider(config, p.store, op.StaticIssuer(p.URL)))
	routes.Handle("/", provider)
	routes.HandleFunc("/login/username", func(w http.ResponseWriter, r *http.Request) {
		id := r.FormValue("authRequestID")
		rig.Check(p.store.CheckUsernamePassword(p.person.Load().Subject, "", id))
		http.Redirect(w, r, op.AuthCallbackURL(provider)(op.ContextWithIssuer(r.Context(), p.URL), id), http.StatusFound)
	})
	routes.HandleFunc("/device", func(_ http.ResponseWriter, r *http.Request) {
		rig.Check(p.store.CompleteDeviceAuthorization(r.Context(), r.FormValue("user_code"), p.person.Load().Subject))
	})

	roots, browser := filepath.Join(t.TempDir(), "provider.pem"), filepath.Join(t.TempDir(), "browser")
	rig.OK(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
	rig.OK(t, os.WriteFile(browser, []byte("#!/bin/sh\nexec curl -sL --cacert "+roots+` "$1"`), 0o755))
	p.Env = []string{"SSL_CERT_FILE=" + roots, "BROWSER=" + browser}
	return p
}

// Expect sets who logs in next.
func (p *Provider) Expect(person Person) { p.person.Store(&person) }

// Visit opens a URL as the person's browser does.
func (p *Provider) Visit(url string) {
	reply, err := p.Browser.Get(url)
	rig.OK(p.t, err)
	reply.Body.Close()
}

// Token gets a client the person's ID token, by the device flow.
func (p *Provider) Token(client string) join.Token {
	ctx, config := p.client(client)
	device := rig.Must(config.DeviceAuth(ctx))
	p.Visit(device.VerificationURIComplete)
	return join.Token(rig.Must(config.DeviceAccessToken(ctx, device)).Extra("id_token").(string))
}

// TokenWith gets Client the person's ID token by the code flow, with a nonce.
func (p *Provider) TokenWith(nonce string) join.Token {
	codes, verifier := make(chan string, 1), oauth2.GenerateVerifier()
	callback := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { codes <- r.FormValue("code") }))
	defer callback.Close()
	ctx, config := p.client(Client)
	config.RedirectURL = callback.URL + "/callback"
	p.Visit(config.AuthCodeURL("", oauth2.S256ChallengeOption(verifier), oauth2.SetAuthURLParam("nonce", nonce)))
	return join.Token(rig.Must(config.Exchange(ctx, <-codes, oauth2.VerifierOption(verifier))).Extra("id_token").(string))
}

func (p *Provider) client(id string) (context.Context, oauth2.Config) {
	return context.WithValue(p.t.Context(), oauth2.HTTPClient, p.Browser), oauth2.Config{ClientID: id, Scopes: []string{oidc.ScopeOpenID}, Endpoint: oauth2.Endpoint{
		AuthURL: p.URL + "/authorize", DeviceAuthURL: p.URL + "/device_authorization", TokenURL: p.URL + "/oauth/token", AuthStyle: oauth2.AuthStyleInParams,
	}}
}

// users has only the expected person.
type users struct{ p *Provider }

func (u users) GetUserByID(id string) *storage.User {
	return &storage.User{ID: id, Username: id, Email: u.p.person.Load().Email}
}

func (u users) GetUserByUsername(name string) *storage.User { return u.GetUserByID(name) }
func (users) ExampleClientID() string                       { return "service" }

// store is the library's example store, with groups and the device flow for a public client.
type store struct {
	*storage.Storage
	p *Provider
}

func (s store) CreateAuthRequest(ctx context.Context, request *oidc.AuthRequest, user string) (op.AuthRequest, error) {
	if nonce := s.p.person.Load().Nonce; nonce != "" {
		request.Nonce = nonce
	}
	return s.Storage.CreateAuthRequest(ctx, request, user)
}

func (s store) SetUserinfoFromRequest(ctx context.Context, info *oidc.UserInfo, request op.IDTokenRequest, scopes []string) error {
	info.AppendClaims("groups", s.p.person.Load().Groups)
	return s.Storage.SetUserinfoFromRequest(ctx, info, request, scopes)
}

func (s store) GetClientByClientID(ctx context.Context, id string) (op.Client, error) {
	known, err := s.Storage.GetClientByClientID(ctx, id)
	return client{known, s.p}, err
}

type client struct {
	op.Client
	p *Provider
}

func (client) GrantTypes() []oidc.GrantType {
	return []oidc.GrantType{oidc.GrantTypeCode, oidc.GrantTypeDeviceCode}
}

func (client) IDTokenUserinfoClaimsAssertion() bool { return true }

func (c client) IDTokenLifetime() time.Duration {
	if c.p.person.Load().Expired {
		return -time.Second
	}
	return time.Hour
}
