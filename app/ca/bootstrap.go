package ca

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"golang.org/x/net/idna"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// Plan is what an operator chooses for a new deployment. Only Hosts is required.
type Plan struct {
	TrustDomain          spiffeid.TrustDomain
	Hosts                []string
	CAStore, SignerStore ports.KeyStore
}

func (p Plan) withDefaults() (_ Plan, err error) {
	p.TrustDomain = cmp.Or(p.TrustDomain, spiffeid.RequireTrustDomainFromString(identity.DefaultTrustDomain))
	p.Hosts, err = ParseHosts(p.Hosts)
	return p, err
}

// NewDeployment has its keys in the ring, and is stored only once Bootstrap commits it.
type NewDeployment struct {
	// RootKey is the PEM key of a generated root. Nothing else keeps it.
	RootKey []byte
	record  record
}

// Pins are those that the deployment will have.
func (f NewDeployment) Pins() policy.Pins { return f.record.pins() }

// Chain is the CA that the deployment will have.
func (f NewDeployment) Chain() pki.Chain { return f.record.CAs.at(Current).Chain }

// TrustDomain is the one that the deployment will have.
func (f NewDeployment) TrustDomain() spiffeid.TrustDomain { return f.record.TrustDomain }

// ExpiresSoon reports whether a Hub with this CA warns of its end.
func ExpiresSoon(chain pki.Chain, now time.Time) bool {
	return chain.NotAfter().Sub(now) <= expiryNotice
}

// Generate makes a root, an issuing CA under it and a policy signer.
func Generate(ctx context.Context, keys ports.Keys, ring ports.KeyRing, plan Plan, now time.Time) (NewDeployment, error) {
	plan, err := plan.withDefaults()
	if err != nil {
		return NewDeployment{}, err
	}
	root, err := pki.NewRoot(now)
	if err != nil {
		return NewDeployment{}, err
	}
	rootKey, err := pki.EncodePrivateKey(root.Key)
	if err != nil {
		return NewDeployment{}, err
	}
	key, err := keys.Create(ctx, plan.CAStore, ring.Owner())
	if err != nil {
		return NewDeployment{}, err
	}
	chain, err := root.IssueCA(key.Public(), now)
	if err != nil {
		return NewDeployment{}, err
	}
	deployment, err := plan.newDeployment(ctx, keys, ring, chain, key, now)
	deployment.RootKey = rootKey
	return deployment, err
}

// Supply takes an operator's issuing CA, and makes a policy signer. With no key given it looks
// in the ring, where Request leaves one. It tries the CA out before it saves anything.
func Supply(ctx context.Context, keys ports.Keys, ring ports.KeyRing, plan Plan, certs []*x509.Certificate, ref ports.KeyRef, now time.Time) (NewDeployment, error) {
	plan, err := plan.withDefaults()
	if err != nil {
		return NewDeployment{}, err
	}
	chain, key, err := openSupplied(ctx, keys, ring, certs, ref, now)
	if err != nil {
		return NewDeployment{}, err
	}
	return plan.newDeployment(ctx, keys, ring, chain, key, now)
}

func (p Plan) newDeployment(ctx context.Context, keys ports.Keys, ring ports.KeyRing, chain pki.Chain, key ports.Key, now time.Time) (NewDeployment, error) {
	if err := (pki.Issuer{Chain: chain, Key: key}).TryOut(p.TrustDomain, p.Hosts, now); err != nil {
		return NewDeployment{}, err
	}
	signer, err := createKey(ctx, keys, ring, p.SignerStore)
	if err != nil {
		return NewDeployment{}, err
	}
	secret := make([]byte, 32)
	_, _ = rand.Read(secret) // never fails
	return NewDeployment{record: record{
		TrustDomain: p.TrustDomain, Secret: secret, Hosts: p.Hosts,
		CAs: keyList[*caKey]{newCAKey(chain, Current)}, Signers: keyList[*signerKey]{newSignerKey(signer, Current)},
	}}, saveKey(ring, key)
}

func openSupplied(ctx context.Context, keys ports.Keys, ring ports.KeyRing, certs []*x509.Certificate, ref ports.KeyRef, now time.Time) (pki.Chain, ports.Key, error) {
	key, err := openSuppliedKey(ctx, keys, ring, certs, ref)
	if err != nil {
		return nil, nil, err
	}
	chain, err := pki.BestChain(key.Public(), certs, now)
	if err != nil {
		return nil, nil, err
	}
	return chain, key, chain.CheckComplete(certs)
}

func openSuppliedKey(ctx context.Context, keys ports.Keys, ring ports.KeyRing, certs []*x509.Certificate, ref ports.KeyRef) (_ ports.Key, err error) {
	if len(ref) == 0 {
		if ref, err = findInRing(ring, certs); err != nil {
			return nil, err
		}
	}
	key, err := keys.Open(ctx, ref)
	return key, givenKeyError(err)
}

// ErrNoKey is wrapped by the error for a CA that is supplied without a key, if the ring has none for it.
var ErrNoKey = errors.New("this Hub has no key for any certificate given")

// findInRing tries the newest certificate first, since the file may also hold an earlier CA of this Hub.
func findInRing(ring ports.KeyRing, certs []*x509.Certificate) (ports.KeyRef, error) {
	newestFirst := func(a, b *x509.Certificate) int {
		return cmp.Or(b.NotBefore.Compare(a.NotBefore), b.NotAfter.Compare(a.NotAfter), slices.Compare(a.Raw, b.Raw))
	}
	for _, cert := range slices.SortedFunc(slices.Values(certs), newestFirst) {
		if ref, err := ring.Load(pki.KeyFingerprint(cert.PublicKey)); !errors.Is(err, ports.ErrNotFound) {
			return ref, err
		}
	}
	return nil, fault.Usage.Errorf("%w", ErrNoKey).Code(fault.Malformed).
		Hint("give --ca-key, or use the data directory in which `scout-hub ca csr` made the request")
}

// Request makes a CA's key in a store, keeps it in the ring, and returns a PEM request for
// another CA to sign.
func Request(ctx context.Context, keys ports.Keys, ring ports.KeyRing, store ports.KeyStore, name string) ([]byte, error) {
	key, err := createKey(ctx, keys, ring, store)
	if err != nil {
		return nil, err
	}
	return pki.NewRequest(cmp.Or(name, "Scout Issuing CA"), key)
}

func createKey(ctx context.Context, keys ports.Keys, ring ports.KeyRing, store ports.KeyStore) (ports.Key, error) {
	key, err := keys.Create(ctx, store, ring.Owner())
	if err != nil {
		return nil, err
	}
	return key, saveKey(ring, key)
}

func saveKey(ring ports.KeyRing, key ports.Key) error {
	return ring.Save(pki.KeyFingerprint(key.Public()), key.Ref())
}

// Bootstrap commits a deployment, and reports false if the database already has one.
func Bootstrap(ctx context.Context, docs ports.Documents, deployment NewDeployment, now time.Time) (created bool, err error) {
	doc, err := openDocument[record](ctx, docs, authorityDocument)
	if err != nil {
		return false, err
	}
	pins := deployment.Pins()
	return doc.Seed(ctx, deployment.record,
		audit.Origin{Actor: audit.Hub}.Did("ca.found", now, "CA %s, policy signer %s", pins.CA, pins.Signer))
}

var hostNames = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.VerifyDNSLength(true))

// ParseHosts reads the Hub's names and addresses into the form that a certificate holds, in
// order and without repeats. An entry may list several, separated by commas or spaces.
func ParseHosts(entries []string) ([]string, error) {
	var hosts []string
	for entry := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(entries, " "), ",", " ")) {
		host, err := parseHost(entry)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	if len(hosts) == 0 {
		return nil, fault.Usage.Errorf("the Hub needs a host name").Code(fault.Malformed).
			Hint("give --host with the name or address by which Scouts reach it")
	}
	return hosts, nil
}

func parseHost(text string) (string, error) {
	refuse := func(why string) (string, error) {
		return "", fault.Usage.Errorf("the host %.80q %s", text, why).Code(fault.Malformed).
			Hint("give the bare name or address by which Scouts reach the Hub, such as hub.example.org")
	}
	name, nameErr := hostNames.ToASCII(strings.TrimSuffix(text, "."))
	if nameErr != nil {
		name = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	}
	addr, addrErr := netip.ParseAddr(name)
	switch {
	case addrErr == nil && (addr.Unmap().IsUnspecified() || addr.Zone() != ""):
		return refuse("is no address that another machine can dial")
	case addrErr == nil:
		return addr.Unmap().String(), nil
	case strings.ContainsAny(text, ":/"):
		return refuse("has a scheme, port or path")
	case nameErr != nil || strings.Trim(name[strings.LastIndex(name, ".")+1:], "0123456789") == "":
		return refuse("is neither a DNS name nor an IP address")
	}
	return name, nil
}
