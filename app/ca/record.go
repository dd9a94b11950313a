package ca

import (
	"context"
	"crypto"
	"crypto/x509"
	"slices"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

const (
	authorityDocument ports.DocumentName = "authority"
	policyDocument    ports.DocumentName = "policy"
	crlDocument       ports.DocumentName = "crl"
)

// Stage is where a CA or a signer stands.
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
	CAs         line                 `json:"cas"`
	Signers     line                 `json:"signers"`
	Successions []policy.Succession  `json:"successions"`
	// Opening is the current signer's first policy, if it followed another. It is written
	// with the switch, and stands in until the policy document has one from that signer.
	Opening policy.Signed `json:"opening_policy,omitempty"`
}

// line is every CA, or every signer, oldest first. Only the last can be prepared.
type line []holder

// holder is a CA or a signer. Only a CA has a chain.
type holder struct {
	Key      publicKey `json:"key"`
	Chain    pki.Chain `json:"chain,omitempty"`
	Stage    Stage     `json:"stage"`
	BackedUp bool      `json:"backed_up"`
}

func caHolder(chain pki.Chain, stage Stage) holder {
	return holder{Key: publicKey{chain.CA().PublicKey}, Chain: chain, Stage: stage}
}

func (h holder) keyID() pki.Fingerprint { return pki.KeyFingerprint(h.Key.PublicKey) }

// pin is what Scouts know it by.
func (h holder) pin() pki.Fingerprint {
	if h.Chain == nil {
		return h.keyID()
	}
	return h.Chain.Pin()
}

func (h holder) String() string {
	if h.Chain == nil {
		return "policy signer " + h.pin().String()
	}
	return "CA " + h.pin().String()
}

// at returns the first holder at a stage, or nil.
func (l line) at(stage Stage) *holder {
	if i := slices.IndexFunc(l, func(h holder) bool { return h.Stage == stage }); i >= 0 {
		return &l[i]
	}
	return nil
}

// used leaves out the prepared one.
func (l line) used() line {
	return slices.DeleteFunc(slices.Clone(l), func(h holder) bool { return h.Stage == Prepared })
}

func (r record) pins() policy.Pins {
	return policy.Pins{CA: r.CAs.at(Current).pin(), Signer: r.Signers.at(Current).pin()}
}

func (l line) holds(key pki.Fingerprint) bool {
	return slices.ContainsFunc(l, func(h holder) bool { return h.keyID() == key })
}

func (h holder) same(other holder) bool {
	return h.pin() == other.pin() && h.Stage == other.Stage && slices.EqualFunc(h.Chain, other.Chain, (*x509.Certificate).Equal)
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
