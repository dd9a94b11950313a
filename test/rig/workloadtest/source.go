// Package workloadtest has what tests of the workload socket need: identities in memory, and a
// stand-in for systemd on a bus of the test's own.
package workloadtest

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// TrustDomain is that of every Source.
var TrustDomain = spiffeid.RequireTrustDomainFromString("example.org")

// KeyID names TokenKey in the bundle.
const KeyID = "first"

// TokenKey signs the tokens of every Source.
var TokenKey = sync.OnceValue(func() *rsa.PrivateKey { return rig.Must(rsa.GenerateKey(rand.Reader, 2048)) })

// Source is a ports.WorkloadSource with real certificates and tokens.
type Source struct {
	t      testing.TB
	root   forge.Holder
	issuer forge.Holder

	mu       sync.Mutex
	snapshot *workload.Snapshot
	changed  chan struct{}
	tokens   map[string]workload.Token
	signed   int
	hubErr   error
}

// NewSource is ready, and has a bundle and a CRL but no identities.
func NewSource(t testing.TB) *Source {
	s := &Source{t: t, root: forge.Root(t, "root"), changed: make(chan struct{}), tokens: map[string]workload.Token{}}
	s.issuer = s.root.CA(t, "issuer")
	s.snapshot = &workload.Snapshot{Ready: true, CRLs: [][]byte{s.CRL(1)}, Bundle: workload.Bundle{
		TrustDomain: TrustDomain, Version: 1, Anchors: [][]byte{s.root.Cert.Raw},
		TokenKeys: []workload.TokenKey{{ID: KeyID, Key: rig.Must(x509.MarshalPKIXPublicKey(TokenKey().Public()))}},
	}}
	return s
}

// CRL makes an empty list.
func (s *Source) CRL(number int64) []byte {
	template := &x509.RevocationList{Number: big.NewInt(number), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour)}
	return rig.Must(x509.CreateRevocationList(rand.Reader, template, s.issuer.Cert, s.issuer.Key))
}

// ID is the SPIFFE ID that Give gives.
func ID(name workload.Name) spiffeid.ID {
	return spiffeid.RequireFromPath(TrustDomain, "/workload/"+string(name))
}

// Give adds or renews an identity, and returns its certificate.
func (s *Source) Give(name workload.Name, callers workload.Callers) *x509.Certificate {
	leaf := s.issuer.Leaf(s.t, ID(name).String(), x509.ExtKeyUsageClientAuth, func(c *x509.Certificate) { c.Subject.CommonName = string(name) })
	s.Edit(func(next *workload.Snapshot) {
		next.SVIDs = append(without(next.SVIDs, name), workload.SVID{
			Identity: workload.Identity{Name: name, ID: ID(name), Callers: callers},
			Chain:    []*x509.Certificate{leaf.Cert, s.issuer.Cert}, Key: leaf.Key,
		})
		slices.SortFunc(next.SVIDs, func(a, b workload.SVID) int { return strings.Compare(string(a.Name), string(b.Name)) })
	})
	return leaf.Cert
}

// Withdraw removes an identity.
func (s *Source) Withdraw(name workload.Name) {
	s.Edit(func(next *workload.Snapshot) { next.SVIDs = without(next.SVIDs, name) })
}

func without(svids []workload.SVID, name workload.Name) []workload.SVID {
	return slices.DeleteFunc(svids, func(svid workload.SVID) bool { return svid.Name == name })
}

// Edit publishes a changed copy of the snapshot.
func (s *Source) Edit(change func(next *workload.Snapshot)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	next := *s.snapshot
	next.SVIDs = slices.Clone(next.SVIDs)
	change(&next)
	close(s.changed)
	s.snapshot, s.changed = &next, make(chan struct{})
}

// Workloads is part of ports.WorkloadSource.
func (s *Source) Workloads() (*workload.Snapshot, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.snapshot, s.changed
}

// SetHub forgets the cached tokens, and makes requests for new ones fail with err, or with nil succeed.
func (s *Source) SetHub(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hubErr = err
	clear(s.tokens)
}

// Signed counts the tokens that the Hub would have signed.
func (s *Source) Signed() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.signed
}

// TokenLife is short, so that a watcher asks again soon.
const TokenLife = 4 * time.Second

// WorkloadToken is part of ports.WorkloadSource. It caches a token until SetHub is called.
func (s *Source) WorkloadToken(_ context.Context, request workload.TokenRequest, spend func() error) (workload.Token, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := fmt.Sprintf("%q", request)
	if s.tokens[key] == "" {
		if err := spend(); err != nil {
			return "", err
		}
		if s.hubErr != nil {
			return "", s.hubErr
		}
		s.signed++
		s.tokens[key] = workload.Token(Sign(jose.RS256, TokenKey(), "JWT", jwt.Claims{
			Subject: ID(request.Name).String(), Audience: request.Audience, ID: rand.Text(), Expiry: jwt.NewNumericDate(time.Now().Add(TokenLife)),
		}))
	}
	return s.tokens[key], nil
}

// Sign makes a token under KeyID.
func Sign[K any](algorithm jose.SignatureAlgorithm, key K, typ jose.ContentType, claims jwt.Claims) string {
	signer := rig.Must(jose.NewSigner(jose.SigningKey{Algorithm: algorithm, Key: key}, new(jose.SignerOptions).WithType(typ).WithHeader("kid", KeyID)))
	return rig.Must(jwt.Signed(signer).Claims(claims).Serialize())
}
