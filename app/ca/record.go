package ca

import (
	"context"
	"crypto"
	"fmt"
	"slices"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// The first release rewrites these documents and drops fields that it does not know, so they gain none.
const (
	authorityDocument ports.DocumentName = "authority"
	policyDocument    ports.DocumentName = "policy"
	crlDocument       ports.DocumentName = "crl"
)

// Stage is how far a signing key has come in its life.
type Stage string

// The stages, in order. A replaced signer is retired at once.
const (
	Prepared Stage = "prepared"
	Current  Stage = "current"
	Former   Stage = "former" // replaced, and still served to the hosts that pin it
	Retired  Stage = "retired"
)

// record is the authority document. It holds no private key.
type record struct {
	TrustDomain spiffeid.TrustDomain `json:"trust_domain"`
	Secret      []byte               `json:"secret"`
	Hosts       []string             `json:"hosts"`
	CAs         keyList[*caKey]      `json:"cas"`
	Signers     keyList[*signerKey]  `json:"signers"`
	Successions []policy.Succession  `json:"successions"`
	// FirstPolicy is written by a signer's switch, and served until the policy document has one from that signer.
	FirstPolicy policy.Signed `json:"opening_policy,omitempty"`
}

func (r record) signingKeys() []signingKey { return append(r.CAs.all(), r.Signers.all()...) }

func (record) otherKeys(v *view) []signingKey { return v.workloads.signingKeys() }

func (r record) pins() policy.Pins {
	return policy.Pins{CA: r.CAs.at(Current).pin(), Signer: r.Signers.at(Current).pin()}
}

// signingKey is the stored, public side of one of the Hub's keys. Each purpose has its own type.
type signingKey interface {
	fmt.Stringer
	entry() *keyEntry
	// pin is the fingerprint by which hosts and operators know it.
	pin() pki.Fingerprint
	// content differs whenever the key or its certificates do.
	content() string
	// chain is nil for a key without a certificate.
	chain() pki.Chain
}

// keyEntry is what is stored for a key of any purpose.
type keyEntry struct {
	Key      publicKey `json:"key"`
	Stage    Stage     `json:"stage"`
	BackedUp bool      `json:"backed_up"`
}

func (e *keyEntry) entry() *keyEntry    { return e }
func (e *keyEntry) id() pki.Fingerprint { return pki.KeyFingerprint(e.Key.PublicKey) }

// required reports whether a Hub needs the key in order to start.
func (e *keyEntry) required() bool { return e.Stage == Current || e.Stage == Former }

// caKey is an issuing CA. Chain comes first because it identifies the entry for jsondoc.Rewrite.
type caKey struct {
	Chain pki.Chain `json:"chain"`
	keyEntry
}

func newCAKey(chain pki.Chain, stage Stage) *caKey {
	return &caKey{chain, keyEntry{Key: publicKey{chain.CA().PublicKey}, Stage: stage}}
}

func (k *caKey) pin() pki.Fingerprint { return k.Chain.Pin() }
func (k *caKey) chain() pki.Chain     { return k.Chain }
func (k *caKey) content() string      { return string(pki.EncodeCertificates(k.Chain...)) }
func (k *caKey) String() string       { return "CA " + k.pin().String() }

// signerKey is a policy signer.
type signerKey struct{ keyEntry }

func newSignerKey(key ports.Key, stage Stage) *signerKey {
	return &signerKey{keyEntry{Key: publicKey{key.Public()}, Stage: stage}}
}

func (k *signerKey) pin() pki.Fingerprint { return k.id() }
func (*signerKey) chain() pki.Chain       { return nil }
func (k *signerKey) content() string      { return k.id().String() }
func (k *signerKey) String() string       { return "policy signer " + k.pin().String() }

// keyList is every key of one purpose, oldest first. Only the last can be prepared.
type keyList[K signingKey] []K

// at returns the first key at a stage, or nil.
func (l keyList[K]) at(stage Stage) K {
	return find(l, func(k K) bool { return k.entry().Stage == stage })
}

// split parts the keys that are or were in use from the prepared one, if there is one.
func (l keyList[K]) split() (used, prepared keyList[K]) {
	if last := len(l) - 1; last >= 0 && l[last].entry().Stage == Prepared {
		return l[:last], l[last:]
	}
	return l, nil
}

func (l keyList[K]) all() (keys []signingKey) {
	for _, k := range l {
		keys = append(keys, k)
	}
	return keys
}

// publicKey is PEM in JSON.
type publicKey struct{ crypto.PublicKey }

func (k publicKey) MarshalText() ([]byte, error) { return pki.EncodePublicKey(k.PublicKey) }

func (k *publicKey) UnmarshalText(text []byte) (err error) {
	k.PublicKey, err = pki.ParsePublicKey(text)
	return err
}

func openDocument[T any](ctx context.Context, docs ports.Documents, name ports.DocumentName) (*state.Document[T], error) {
	return state.Open(ctx, docs, name, func() (blank T) { return blank })
}

// openRecord fails with ports.ErrNotFound if there is no deployment.
func openRecord(ctx context.Context, docs ports.Documents) (*state.Document[record], error) {
	doc, err := openDocument[record](ctx, docs, authorityDocument)
	if err == nil && doc.Version() == 0 {
		return nil, ports.ErrNotFound
	}
	return doc, err
}

// ReadPins returns the current pins. It fails with ports.ErrNotFound if there is no deployment.
func ReadPins(ctx context.Context, docs ports.Documents) (policy.Pins, error) {
	doc, err := openRecord(ctx, docs)
	if err != nil {
		return policy.Pins{}, err
	}
	return doc.Get().pins(), nil
}

// NeededKeys lists the keys without which a Hub refuses to start.
func NeededKeys(ctx context.Context, docs ports.Documents) (needed []pki.Fingerprint, err error) {
	doc, err := openRecord(ctx, docs)
	if err != nil {
		return nil, err
	}
	for _, k := range doc.Get().signingKeys() {
		if k.entry().required() {
			needed = append(needed, k.entry().id())
		}
	}
	return needed, nil
}

// RecordBackup records that a backup holds these keys, which a switch waits for. A key whose CA
// is not yet prepared does not count, since that backup lacks the certificate.
func RecordBackup(ctx context.Context, docs ports.Documents, keys []pki.Fingerprint, event audit.Event) error {
	doc, err := openRecord(ctx, docs)
	if err != nil {
		return err
	}
	if err := listBackedUp(ctx, docs, keys); err != nil {
		return err
	}
	err = doc.Update(ctx, func(r *record) ([]audit.Event, error) {
		markBackedUp(r, keys)
		return []audit.Event{event}, nil
	})
	if err != nil {
		return err
	}
	workloads, err := openDocument[workloadRecord](ctx, docs, workloadDocument)
	if err != nil {
		return err
	}
	return workloads.Update(ctx, func(r *workloadRecord) ([]audit.Event, error) {
		if !markBackedUp(r, keys) {
			return nil, state.ErrUnchanged
		}
		return nil, nil
	})
}

func markBackedUp(doc keyDocument, keys []pki.Fingerprint) (changed bool) {
	for _, k := range doc.signingKeys() {
		if e := k.entry(); !e.BackedUp && slices.Contains(keys, e.id()) {
			e.BackedUp, changed = true, true
		}
	}
	return changed
}
