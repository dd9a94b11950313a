package tpm_test

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/asn1"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	keyfile "github.com/foxboron/go-tpm-keyfiles"
	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/swtpm"
)

var binding = []byte("token")

func verifier(roots *x509.CertPool) attest.Verifier {
	return attest.Verifier{Roots: roots, Secret: []byte("cluster")}
}

func evidence(t *testing.T, key ports.Key) attest.Evidence {
	t.Helper()
	e, err := key.(ports.Attester).Evidence(t.Context())
	rig.OK(t, err)
	return e
}

// prove has key answer a challenge made for the evidence.
func prove(t *testing.T, v attest.Verifier, e attest.Evidence, key ports.Key) (attest.Chip, error) {
	challenge, err := v.Challenge(e, binding, time.Now())
	if err != nil {
		return attest.Chip{}, err
	}
	proof, err := key.(ports.Attester).Answer(t.Context(), challenge)
	if err != nil {
		return attest.Chip{}, err
	}
	return v.Verify(proof, binding, key.Public(), time.Now())
}

func denied(t *testing.T, err error, cause string) {
	t.Helper()
	if fault.CodeOf(err) != fault.AttestationFailed || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want a refusal about %q", err, cause)
	}
}

func TestEverySortOfEndorsementKeyAttests(t *testing.T) {
	chip := swtpm.Start(t)
	key := create(t, chip.Store("pcrs=7"))
	attests := func(sort string, roots *x509.CertPool) {
		t.Helper()
		proven, err := prove(t, verifier(roots), evidence(t, key), key)
		rig.OK(t, err)
		chip.Tool("tpm2_createek", "-G", sort, "-c", "ek.ctx", "-f", "der", "-u", "ek.der")
		info, err := tpm.Inspect(t.Context(), chip.Store())
		rig.OK(t, err)
		if want := attest.ChipOf(readPublic(t, chip)); proven != want || info.EKHash != want {
			t.Errorf("%s: proved %v, inspected %v, want %v", sort, proven, info.EKHash, want)
		}
	}
	attests("rsa", chip.Maker.Roots())
	chip.Tool("tpm2_evictcontrol", "-c", "0x81010001")
	attests("rsa", chip.Maker.Roots())

	chip.Tool("tpm2_nvundefine", "-C", "p", "0x1c00002")
	attests("ecc384", chip.Maker.Roots())
	chip.Tool("tpm2_evictcontrol", "-c", "0x81010016")
	attests("ecc384", chip.Maker.Roots())

	// A padded certificate, with its issuer kept in the chip in two pieces.
	chip.Tool("tpm2_createek", "-G", "ecc", "-c", "ek.ctx", "-f", "der", "-u", "ek.der")
	cert := chip.Maker.Issue(&x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), UnknownExtKeyUsage: []asn1.ObjectIdentifier{{2, 23, 133, 8, 1}},
	}, readPublic(t, chip))
	chip.WriteNV("0x1c0000a", append(cert.Raw, make([]byte, 300)...))
	chip.WriteNV("0x1c00100", chip.Maker.Issuer.Raw[:100])
	chip.WriteNV("0x1c00101", chip.Maker.Issuer.Raw[100:])
	rootAlone := x509.NewCertPool()
	rootAlone.AddCert(chip.Maker.Root)
	attests("ecc", rootAlone)
	if left := chip.Handles(); left != 0 {
		t.Errorf("%d handles remain", left)
	}
}

func readPublic(t *testing.T, chip *swtpm.TPM) crypto.PublicKey {
	t.Helper()
	der, err := os.ReadFile(chip.Path("ek.der"))
	rig.OK(t, err)
	public, err := x509.ParsePKIXPublicKey(der)
	rig.OK(t, err)
	return public
}

func TestOnlyAKeyMadeInTheCertifiedChipAttests(t *testing.T) {
	chip := swtpm.Start(t)
	v := verifier(chip.Maker.Roots())
	key := create(t, chip.Store())
	honest := evidence(t, key)
	chip.SetOwnerPassword()
	chip.PersistParent()

	t.Run("under an owner password it still does", func(t *testing.T) {
		_, err := prove(t, v, honest, key)
		rig.OK(t, err)
		info, err := tpm.Inspect(t.Context(), chip.Store())
		if err != nil || info.Manufacturer != "IBM" || !slices.Equal(info.Modes, []tpm.Mode{tpm.Native, tpm.Sealed}) || len(info.Warnings) != 0 {
			t.Errorf("got %+v, %v", info, err)
		}
	})
	t.Run("an unknown manufacturer", func(t *testing.T) {
		_, err := prove(t, verifier(swtpm.NewMaker(t).Roots()), honest, key)
		denied(t, err, "not from a trusted manufacturer")
	})
	t.Run("a sealed key", func(t *testing.T) {
		sealed, err := keyfile.Decode(create(t, chip.Store("mode=sealed")).Ref())
		rig.OK(t, err)
		_, err = prove(t, v, attest.Evidence{EKCertificates: honest.EKCertificates, KeyPublic: sealed.Pubkey.Bytes()}, key)
		denied(t, err, "sealed")
	})
	t.Run("an imported key, even one that claims to be native", func(t *testing.T) {
		software, err := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
		rig.OK(t, err)
		saved, err := pki.EncodePrivateKey(software)
		rig.OK(t, err)
		rig.OK(t, os.WriteFile(chip.Path("software.pem"), saved, 0o600))
		chip.Tool("tpm2_import", "-C", "0x81000001", "-G", "ecc", "-i", "software.pem", "-u", "public", "-r", "private")
		imported, err := keys.Open(t.Context(), keyFileFromTools(t, chip, 0x81000001))
		rig.OK(t, err)
		e := evidence(t, imported)
		_, err = prove(t, v, e, imported)
		denied(t, err, "made outside the TPM")

		public, err := tpm2.Unmarshal[tpm2.TPMTPublic](e.KeyPublic)
		rig.OK(t, err)
		has := &public.ObjectAttributes
		has.FixedTPM, has.FixedParent, has.SensitiveDataOrigin = true, true, true
		e.KeyPublic = tpm2.Marshal(public)
		_, err = prove(t, v, e, imported)
		refused(t, err, "cannot open the challenge", "")
	})
	t.Run("a key in another chip that borrows the certificate", func(t *testing.T) {
		stranger := create(t, chip.Maker.Start().Store())
		e := evidence(t, stranger)
		if other, err := prove(t, v, e, stranger); err != nil || other.IsZero() {
			t.Fatalf("the other chip does not attest as itself: %v", err)
		}
		e.EKCertificates = honest.EKCertificates
		_, err := prove(t, v, e, stranger)
		refused(t, err, "TPM", "")
	})
	t.Run("an endorsement password is named", func(t *testing.T) {
		chip.Tool("tpm2_changeauth", "-c", "e", "password")
		_, err := prove(t, v, honest, key)
		refused(t, err, "endorsement password", "tpm2_changeauth")
	})
}

func TestAChipWithoutACertificateSaysSoAndShowsItsHash(t *testing.T) {
	chip := swtpm.StartBlank(t)
	key := create(t, chip.Store())
	_, err := prove(t, verifier(swtpm.NewMaker(t).Roots()), evidence(t, key), key)
	denied(t, err, "no endorsement certificate")
	if info, err := tpm.Inspect(t.Context(), chip.Store()); err != nil || info.EKHash != attest.ChipOf(chip.EK("rsa")) || len(info.Warnings) != 1 {
		t.Errorf("got %+v, %v", info, err)
	}
}
