package histories

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"math/big"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// The thief has the key and the token of every certificate ever issued, and follows no rules.

func newKey(w *world) (crypto.Signer, ports.KeyRef) {
	key, err := keystore.New().Create(w.ctx, "file", "")
	w.must(err)
	return key, key.Ref()
}

// present shows a certificate on either port.
func (w *world) present(cert *certificate) (err error) {
	if w.chance(0.5) {
		_, err = w.askInfo(caller{cert: cert})
	} else {
		_, err = w.askConnection(caller{cert: cert}, pki.Serial{})
	}
	return err
}

func (w *world) buy(cert *certificate, with token) {
	key, _ := newKey(w)
	csr, err := pki.NewRequest("thief", key)
	w.must(err)
	_, _ = w.askCertificate(caller{cert: cert}, message.EnrollRequest{CSR: string(csr), Token: lineage.Token(with)})
}

// tryTheDead shows every certificate that must be refused. That can raise the flag, and nothing else.
func (w *world) tryTheDead() {
	for _, cert := range w.issued {
		if w.known.objection(cert, grace, w.hubMoment()) != "" {
			w.reach("a dead certificate")
			_ = w.present(cert)
		}
	}
}

func (w *world) steal() {
	if cert := pick(w, w.issued...); w.present(cert) == nil && w.chance(0.5) {
		w.buy(cert, cert.token)
	}
}

// stealHalf has a token without its certificate.
func (w *world) stealHalf() {
	cert := last(w.issued)
	w.buy(nil, cert.token)
	if other := pick(w, w.issued...); other != cert && w.present(cert) == nil {
		w.buy(cert, other.token)
	}
}

// hoard asks for more candidates than the Hub keeps, and then uses the first.
func (w *world) hoard() {
	cert, first := last(w.issued), len(w.issued)
	if w.present(cert) != nil {
		return
	}
	for range maxCandidates + 1 {
		w.buy(cert, cert.token)
	}
	if len(w.issued) > first {
		_ = w.present(w.issued[first])
	}
}

// forge shows a certificate that only its signature gives away, with a real serial or the next generation's.
func (w *world) forge() {
	model := last(w.issued)
	template := *model.Certificate
	template.SerialNumber = new(big.Int).Add(model.SerialNumber, new(big.Int).Lsh(big.NewInt(pick[int64](w, 0, 1)), 72))
	key, _ := newKey(w)
	issuer := &x509.Certificate{RawSubject: model.RawIssuer, SubjectKeyId: model.AuthorityKeyId}
	signed, err := x509.CreateCertificate(rand.Reader, &template, issuer, key.Public(), key)
	w.must(err)
	forged, err := x509.ParseCertificate(signed)
	w.must(err)
	_ = w.present(&certificate{Certificate: forged, forged: true})
}
