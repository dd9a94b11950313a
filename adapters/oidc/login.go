package oidc

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	gooidc "github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
)

const (
	requestTimeout = 30 * time.Second
	// loginTimeout is how long a person has to log in at the provider.
	loginTimeout = 10 * time.Minute
)

// Login gets a person's ID token from a provider, as a public client. The Hub verifies it.
type Login struct{ config oauth2.Config }

func withClient(ctx context.Context) context.Context {
	return gooidc.ClientContext(ctx, &http.Client{Timeout: requestTimeout, CheckRedirect: onlyHTTPS})
}

// Discover asks the provider for its endpoints.
func Discover(ctx context.Context, provider access.Provider) (Login, error) {
	if err := provider.Issuer.Check(); err != nil {
		return Login{}, err
	}
	found, err := gooidc.NewProvider(withClient(ctx), string(provider.Issuer))
	if err != nil {
		return Login{}, fault.Unreachable.Errorf("cannot use the identity provider %s: %.400v", provider.Issuer, err).
			Hint("this machine must reach it, and trust its certificate")
	}
	endpoint := found.Endpoint()
	endpoint.AuthStyle = oauth2.AuthStyleInParams // a public client has no secret
	for _, address := range []string{endpoint.AuthURL, endpoint.TokenURL, endpoint.DeviceAuthURL} {
		if address != "" && !strings.HasPrefix(address, "https://") {
			return Login{}, fault.Trust.Errorf("the identity provider names the endpoint %.200q, which is not https://", address).Hint("correct the provider's settings")
		}
	}
	scopes := provider.Scopes
	if len(scopes) == 0 {
		var offered struct {
			Scopes []string `json:"scopes_supported"`
		}
		_ = found.Claims(&offered) // it was decoded before
		// Some providers give groups only to this scope, and others refuse a scope that they do not know.
		if scopes = []string{"profile", "email"}; slices.Contains(offered.Scopes, "groups") {
			scopes = append(scopes, "groups")
		}
	}
	return Login{oauth2.Config{ClientID: provider.ClientID, Endpoint: endpoint, Scopes: append([]string{gooidc.ScopeOpenID}, scopes...)}}, nil
}

// ByBrowser runs the code flow with PKCE. The provider sends the browser back to a loopback port, which is any if it is 0.
func (l Login) ByBrowser(ctx context.Context, port uint16, nonce string, open func(url string)) (join.Token, error) {
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), port)))
	if err != nil {
		return "", fault.LocalState.Errorf("cannot wait for the browser: %w", err).Hint("choose another --sso-port, or use --no-browser")
	}
	config, state, verifier := l.config, rand.Text(), oauth2.GenerateVerifier()
	config.RedirectURL = "http://" + listener.Addr().String() + "/callback"
	open(config.AuthCodeURL(state, oauth2.S256ChallengeOption(verifier), gooidc.Nonce(nonce)))

	reply, err := awaitCallback(ctx, listener, state)
	if err != nil {
		return "", err
	}
	if reply.Has("error") {
		return "", refused(reply.Get("error"), reply.Get("error_description"))
	}
	return idToken(config.Exchange(withClient(ctx), reply.Get("code"), oauth2.VerifierOption(verifier)))
}

// awaitCallback ignores a request without the state, which any local user or web page could send.
func awaitCallback(ctx context.Context, listener net.Listener, state string) (url.Values, error) {
	ctx, stop := context.WithTimeout(ctx, loginTimeout)
	defer stop()
	replies := make(chan url.Values, 1)
	err := listen.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/callback" || !localweb.Matches(r.URL.Query().Get("state"), state) {
			http.Error(w, "This is not the answer to the login that scout-hub is waiting for.", http.StatusBadRequest)
			return
		}
		select {
		case replies <- r.URL.Query():
		default:
		}
		fmt.Fprintln(w, "You can close this tab. The terminal says whether you are logged in.")
		stop()
	})}.ServePlain(ctx, listener)
	if len(replies) == 0 {
		return nil, cmp.Or[error](err, errNoLogin)
	}
	return <-replies, nil
}

var errNoLogin = fault.Denied.Errorf("the login at the identity provider was not finished").
	Hint("try again; where the browser is on another machine, add --no-browser")

// ByDeviceCode runs the device flow, in which the browser may be anywhere.
func (l Login) ByDeviceCode(ctx context.Context, show func(url, code string)) (join.Token, error) {
	if l.config.Endpoint.DeviceAuthURL == "" {
		return "", fault.Usage.Errorf("the identity provider has no device flow").Hint("leave out --no-browser, or turn that flow on at the provider")
	}
	ctx, cancel := context.WithTimeout(withClient(ctx), loginTimeout)
	defer cancel()
	device, err := l.config.DeviceAuth(ctx)
	if err != nil {
		return idToken(nil, err)
	}
	show(cmp.Or(device.VerificationURIComplete, device.VerificationURI), device.UserCode)
	return idToken(l.config.DeviceAccessToken(ctx, device))
}

func idToken(reply *oauth2.Token, err error) (join.Token, error) {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return "", refused(cmp.Or(refusal.ErrorCode, refusal.Response.Status), refusal.ErrorDescription)
	} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
		return "", errNoLogin
	} else if err != nil {
		return "", fault.Unreachable.Errorf("cannot use the identity provider: %w", err).Hint("try again")
	}
	token, _ := reply.Extra("id_token").(string)
	if token == "" {
		return "", fault.Protocol.Errorf("the identity provider gave no ID token").Hint("allow the client the scope openid")
	}
	return join.Token(token), nil
}

func refused(code, description string) error {
	return fault.Denied.Errorf("the identity provider refused the login: %.80s %.400s", code, description).
		Hint("the client must be a public one, with this flow and the redirect http://127.0.0.1/callback")
}
