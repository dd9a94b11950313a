// Package issuer is an OIDC issuer on loopback, with the provider's side that hands tokens to its machines.
package issuer

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/test/rig"
)

// Claims are a token's payload. A nil value leaves a claim out.
type Claims map[string]any

// Issuer serves discovery and its keys over TLS.
type Issuer struct {
	URL join.Issuer
	// Transport trusts it, and so does a program with Env.
	Transport http.RoundTripper
	Env       string
	// Away makes it answer 503, to the Hub and to machines.
	Away atomic.Bool
	// Fetches counts the requests for its discovery document, and Issued the tokens that machines got.
	Fetches, Issued atomic.Int64
	// Now dates its tokens.
	Now func() time.Time

	t   testing.TB
	key atomic.Pointer[jose.JSONWebKey]
}

// Start starts an issuer with a P-256 key.
func Start(t testing.TB) *Issuer {
	i := &Issuer{t: t, Now: time.Now}
	i.ChangeKey()
	server := httptest.NewTLSServer(http.HandlerFunc(i.serve))
	t.Cleanup(server.Close)
	roots := filepath.Join(t.TempDir(), "issuer.pem")
	rig.OK(t, os.WriteFile(roots, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o644))
	i.URL, i.Transport, i.Env = join.Issuer(server.URL), server.Client().Transport, "SSL_CERT_FILE="+roots
	return i
}

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	document := i.JWKS()
	if r.URL.Path == "/.well-known/openid-configuration" {
		i.Fetches.Add(1)
		document = string(rig.Must(json.Marshal(map[string]join.Issuer{"issuer": i.URL, "jwks_uri": i.URL + "/keys"})))
	}
	if i.Away.Load() {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	_, _ = w.Write([]byte(document))
}

// ChangeKey withdraws the key, and publishes a new one.
func (i *Issuer) ChangeKey() {
	i.UseKey(jose.JSONWebKey{Key: rig.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), KeyID: rand.Text(), Algorithm: string(jose.ES256)})
}

// UseKey is ChangeKey with a given private key.
func (i *Issuer) UseKey(key jose.JSONWebKey) { i.key.Store(&key) }

// Key is the private key.
func (i *Issuer) Key() jose.JSONWebKey { return *i.key.Load() }

// JWKS is the public key set.
func (i *Issuer) JWKS() string {
	return string(rig.Must(json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{i.key.Load().Public()}})))
}

// Payload lays claims over those of a token that is good for five minutes.
func (i *Issuer) Payload(audience join.Audience, claims Claims) []byte {
	now := i.Now().Unix()
	all := Claims{"iss": i.URL, "aud": audience, "iat": now, "exp": now + 300}
	maps.Copy(all, claims)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	return rig.Must(json.Marshal(all))
}

// Token signs such a payload.
func (i *Issuer) Token(audience join.Audience, claims Claims) join.Token {
	return Sign(i.Key(), i.Payload(audience, claims))
}

// Sign signs anything, with the key's algorithm.
func Sign(key jose.JSONWebKey, payload []byte) join.Token {
	signer := rig.Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil))
	return join.Token(rig.Must(rig.Must(signer.Sign(payload)).CompactSerialize()))
}

// Machine is a ports.OIDCTokenSource whose tokens have these claims.
type Machine struct {
	Issuer *Issuer
	Claims Claims
}

// Token implements ports.OIDCTokenSource.
func (m Machine) Token(_ context.Context, audience join.Audience) (join.Token, error) {
	m.Issuer.Issued.Add(1)
	return m.Issuer.Token(audience, m.Claims), nil
}

// Command returns a join command for the built scout. Its tokens are for the machine that $MACHINE names.
func (i *Issuer) Command(claims func(machine string) Claims) string {
	rig.Need(i.t, "curl")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if i.Away.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		token, _ := Machine{i, claims(r.FormValue("machine"))}.Token(r.Context(), join.Audience(r.FormValue("audience")))
		_, _ = w.Write([]byte(token + "\n"))
	}))
	i.t.Cleanup(server.Close)
	script := filepath.Join(i.t.TempDir(), "identity-token")
	rig.OK(i.t, os.WriteFile(script, []byte(`exec curl -fsS -d "audience=$1" -d "machine=$MACHINE" `+server.URL), 0o644))
	return "sh " + script + " {audience}"
}
