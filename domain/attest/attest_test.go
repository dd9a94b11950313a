package attest_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/asn1"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/swtpm"
)

var (
	token            = []byte("token")
	oidEKCertificate = asn1.ObjectIdentifier{2, 23, 133, 8, 1}
)

// scene is an honest host, without a device. The TPM adapter's tests use a real one.
type scene struct {
	attest.Verifier
	maker    *swtpm.Maker
	ek, key  *ecdsa.PublicKey
	public   tpm2.TPMTPublic
	evidence attest.Evidence
	now      time.Time
}

func newKey(t testing.TB, curve elliptic.Curve) *ecdsa.PublicKey {
	key, err := ecdsa.GenerateKey(curve, rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	return &key.PublicKey
}

func newScene(t testing.TB) scene {
	s := scene{maker: swtpm.NewMaker(t), ek: newKey(t, elliptic.P256()), key: newKey(t, elliptic.P384()), now: time.Now()}
	s.Verifier = attest.Verifier{Roots: s.maker.Roots(), Secret: []byte("cluster")}
	point, _ := s.key.Bytes()
	s.public = tpm2.TPMTPublic{
		Type: tpm2.TPMAlgECC, NameAlg: tpm2.TPMAlgSHA256,
		ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, SignEncrypt: true},
		Parameters:       tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP384}),
		Unique: tpm2.NewTPMUPublicID(tpm2.TPMAlgECC, &tpm2.TPMSECCPoint{
			X: tpm2.TPM2BECCParameter{Buffer: point[1:49]}, Y: tpm2.TPM2BECCParameter{Buffer: point[49:]},
		}),
	}
	s.evidence = attest.Evidence{EKCertificates: s.certify(s.ek, oidEKCertificate), KeyPublic: tpm2.Marshal(s.public)}
	return s
}

func (s scene) certify(key crypto.PublicKey, usage ...asn1.ObjectIdentifier) [][]byte {
	return [][]byte{s.maker.Issue(&x509.Certificate{NotAfter: s.now.Add(time.Hour), UnknownExtKeyUsage: usage}, key).Raw}
}

// proof is what the chip would answer.
func (s scene) proof(t testing.TB) attest.Proof {
	challenge, err := s.Challenge(s.evidence, token, s.now)
	if err != nil {
		t.Fatal(err)
	}
	return s.Solve(challenge, token)
}

func denied(t *testing.T, name string, err error, cause string) {
	t.Helper()
	if fault.KindOf(err) != fault.Denied || fault.CodeOf(err) != fault.AttestationFailed || !strings.Contains(err.Error()+fault.HintOf(err), cause) {
		t.Errorf("%s: got %v, want a refusal about %q", name, err, cause)
	}
}

func TestBadEvidenceGetsNoChallenge(t *testing.T) {
	honest := newScene(t)
	area := func(change func(*tpm2.TPMTPublic)) func(*scene) {
		return func(s *scene) { change(&s.public); s.evidence.KeyPublic = tpm2.Marshal(s.public) }
	}
	for name, c := range map[string]struct {
		change func(*scene)
		cause  string
	}{
		"no roots":        {func(s *scene) { s.Roots = nil }, "needs --tpm-roots"},
		"other roots":     {func(s *scene) { s.Roots = swtpm.NewMaker(t).Roots() }, "trusted manufacturer"},
		"expired":         {func(s *scene) { s.now = s.now.Add(2 * time.Hour) }, "expired"},
		"no certificate":  {func(s *scene) { s.evidence.EKCertificates = nil }, "0 certificates"},
		"too many":        {func(s *scene) { s.evidence.EKCertificates = slices.Repeat(s.evidence.EKCertificates, 9) }, "9 certificates"},
		"junk":            {func(s *scene) { s.evidence.EKCertificates = [][]byte{{1}} }, "malformed"},
		"another purpose": {func(s *scene) { s.evidence.EKCertificates = s.certify(s.ek) }, "not for a TPM"},
		"P-521":           {func(s *scene) { s.evidence.EKCertificates = s.certify(newKey(t, elliptic.P521()), oidEKCertificate) }, "not RSA 2048"},
		"no key":          {func(s *scene) { s.evidence.KeyPublic = nil }, "malformed"},
		"off the curve":   {area(func(p *tpm2.TPMTPublic) { p.Unique = tpm2.ECCEKTemplate.Unique }), "malformed"},
		"made outside":    {area(func(p *tpm2.TPMTPublic) { p.ObjectAttributes.SensitiveDataOrigin = false }), "outside"},
		"can leave":       {area(func(p *tpm2.TPMTPublic) { p.ObjectAttributes.FixedTPM = false }), "copied out"},
		"can move":        {area(func(p *tpm2.TPMTPublic) { p.ObjectAttributes.FixedParent = false }), "copied out"},
		"cannot sign":     {area(func(p *tpm2.TPMTPublic) { p.ObjectAttributes.SignEncrypt = false }), "signing key"},
		"SHA-1 name":      {area(func(p *tpm2.TPMTPublic) { p.NameAlg = tpm2.TPMAlgSHA1 }), "name"},
	} {
		s := honest
		c.change(&s)
		_, err := s.Challenge(s.evidence, token, s.now)
		denied(t, name, err, c.cause)
	}
}

func TestAProofCountsForOneKeyChipTokenClusterAndFiveMinutes(t *testing.T) {
	s := newScene(t)
	proof := s.proof(t)
	if chip, err := s.Verify(proof, token, s.key, s.now.Add(299*time.Second)); err != nil || chip != attest.ChipOf(s.ek) {
		t.Fatalf("got %v, %v", chip, err)
	}
	other := newKey(t, elliptic.P384())
	edited := func(from, to string) attest.Proof { return attest.Proof(strings.Replace(string(proof), from, to, 1)) }
	issued, _, _ := strings.Cut(string(proof), "~")
	expiry := issued[strings.LastIndex(issued, "."):]
	for name, c := range map[string]struct {
		proof   attest.Proof
		binding string
		key     crypto.PublicKey
		after   time.Duration
		cause   string
	}{
		"another token":   {proof, "other", s.key, 0, "this token"},
		"another key":     {proof, "token", other, 0, "another key"},
		"too late":        {proof, "token", s.key, 301 * time.Second, "expired"},
		"a software key":  {attest.Respond(attest.Challenge{Ticket: issued}, make([]byte, 32)), "token", s.key, 0, "does not answer"},
		"no answer":       {attest.Proof(issued), "token", s.key, 0, "does not answer"},
		"nothing":         {"", "token", s.key, 0, "malformed"},
		"edited chip":     {edited(attest.ChipOf(s.ek).Hex(), attest.ChipOf(other).Hex()), "token", s.key, 0, "does not answer"},
		"edited key":      {edited(attest.ChipOf(s.key).Hex(), attest.ChipOf(other).Hex()), "token", other, 0, "does not answer"},
		"edited lifetime": {edited(expiry+"~", expiry+"0~"), "token", s.key, time.Hour, "does not answer"},
	} {
		_, err := s.Verify(c.proof, []byte(c.binding), c.key, s.now.Add(c.after))
		denied(t, name, err, c.cause)
	}
	_, err := attest.Verifier{Roots: s.Roots, Secret: []byte("other")}.Verify(proof, token, s.key, s.now)
	denied(t, "another cluster", err, "does not answer")
	_, err = attest.Verifier{Secret: s.Secret}.Verify(proof, token, s.key, s.now)
	denied(t, "no roots", err, "needs --tpm-roots")
}

func TestOnlyTheKnownChipNeedsNoManufacturer(t *testing.T) {
	s := newScene(t)
	chip, err := s.Verify(s.proof(t), token, s.key, s.now)
	if err != nil {
		t.Fatal(err)
	}
	s.Roots, s.Known, s.now = nil, chip, s.now.AddDate(500, 0, 0)
	if again, err := s.Verify(s.proof(t), token, s.key, s.now); err != nil || again != chip {
		t.Errorf("the known chip: got %s, %v", again, err)
	}
	_, err = s.Challenge(newScene(t).evidence, token, s.now)
	denied(t, "another chip", err, "needs --tpm-roots")
}

func TestAVerifierWithoutASecretChallengesNobody(t *testing.T) {
	s := newScene(t)
	if _, err := (attest.Verifier{Roots: s.Roots}).Challenge(s.evidence, token, s.now); fault.KindOf(err) != fault.Internal {
		t.Errorf("got %v", err)
	}
}

func TestAChipReadsBackAsPrintedOrPasted(t *testing.T) {
	chip := attest.ChipOf(newKey(t, elliptic.P256()))
	if pasted, err := attest.ParseChip(" " + strings.ToUpper(chip.Hex()) + "\r\n"); err != nil || pasted != chip {
		t.Errorf("got %v, %v", pasted, err)
	}
	var back [2]attest.Chip
	saved, _ := json.Marshal([2]attest.Chip{chip, {}})
	if err := json.Unmarshal(saved, &back); err != nil || back != [2]attest.Chip{chip, {}} {
		t.Errorf("%s reads back as %v, %v", saved, back, err)
	}
	if _, err := attest.ParseChip(chip.Hex()[1:]); fault.KindOf(err) != fault.Usage || !strings.Contains(fault.HintOf(err), "tpm-info") {
		t.Errorf("a digit short: %v", err)
	}
}

func FuzzEvidence(f *testing.F) {
	s := newScene(f)
	for _, public := range []tpm2.TPMTPublic{s.public, tpm2.RSAEKTemplate, {Type: tpm2.TPMAlgKeyedHash}} {
		f.Add([]byte{}, tpm2.Marshal(public))
		f.Add(s.maker.Issuer.Raw, tpm2.Marshal(public))
	}
	f.Fuzz(func(t *testing.T, cert, public []byte) {
		e := attest.Evidence{EKCertificates: s.evidence.EKCertificates, KeyPublic: public}
		if len(cert) > 0 {
			e.EKCertificates = [][]byte{cert}
		}
		if _, err := s.Challenge(e, token, s.now); err != nil || len(cert) > 0 {
			denied(t, "evidence", err, "")
		}
	})
}

func FuzzProof(f *testing.F) {
	s := newScene(f)
	right := s.proof(f)
	f.Add(string(right))
	f.Add("a.b.1~")
	f.Fuzz(func(t *testing.T, proof string) {
		if _, err := s.Verify(attest.Proof(proof), token, s.key, s.now); attest.Proof(proof) != right {
			denied(t, proof, err, "")
		}
	})
}
