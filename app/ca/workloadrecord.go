package ca

import (
	"context"
	"crypto/x509"
	"time"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

const workloadDocument ports.DocumentName = "workload_keys"

// workloadRecord is the document of the workloads' signing keys. The bundle is stored with them, so the two always agree.
type workloadRecord struct {
	CAs       keyList[*workloadCA]  `json:"cas"`
	TokenKeys keyList[*tokenKey]    `json:"token_keys"`
	Version   int64                 `json:"bundle_version"`
	Bundle    workload.SignedBundle `json:"bundle"`
	Signer    pki.Fingerprint       `json:"signer"`
}

func (r workloadRecord) signingKeys() []signingKey { return append(r.CAs.all(), r.TokenKeys.all()...) }

func (workloadRecord) otherKeys(v *view) []signingKey { return v.record.signingKeys() }

func (r workloadRecord) complete() bool {
	return r.CAs.at(Current) != nil && r.TokenKeys.at(Current) != nil
}

// workloadCA issues the workloads' certificates.
type workloadCA struct {
	caKey
	// Anchor stands for it in the bundle: the CA itself if the Hub made it, or else its twin.
	Anchor []byte `json:"anchor"`
	// Since is the version of the first bundle that had it.
	Since int64 `json:"since"`
}

func newWorkloadCA(chain pki.Chain, anchor *x509.Certificate) *workloadCA {
	return &workloadCA{caKey: *newCAKey(chain, Prepared), Anchor: anchor.Raw}
}

func (k *workloadCA) String() string { return "workload CA " + k.pin().String() }

// tokenKey signs JWT-SVIDs. Tokens are not recorded, so it keeps what tells when its last one expires.
type tokenKey struct {
	signerKey
	LongestLife span.Span `json:"longest_life,omitzero"`
	ReplacedAt  time.Time `json:"replaced_at,omitzero"`
	// Since is the version of the first bundle that had it.
	Since int64 `json:"since"`
}

func newTokenKey(key ports.Key) *tokenKey { return &tokenKey{signerKey: *newSignerKey(key, Prepared)} }

func (k *tokenKey) String() string { return "token key " + k.pin().String() }

// WorkloadKeys lists the workloads' keys that are not retired. A Hub starts without them, so NeededKeys leaves them out.
func WorkloadKeys(ctx context.Context, docs ports.Documents) (keys []pki.Fingerprint, err error) {
	doc, err := openDocument[workloadRecord](ctx, docs, workloadDocument)
	if err != nil {
		return nil, err
	}
	for _, k := range doc.Get().signingKeys() {
		if k.entry().Stage != Retired {
			keys = append(keys, k.entry().id())
		}
	}
	return keys, nil
}
