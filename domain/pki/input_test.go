package pki_test

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig/forge"
)

func TestFingerprintsAreReadAsPeoplePasteThem(t *testing.T) {
	digits := strings.Repeat("9f2c", 16)
	colons := strings.ToUpper(strings.Join(regexp.MustCompile("..").FindAllString(digits, -1), ":"))
	for _, text := range []string{
		digits, "sha256:" + digits, " SHA256:" + strings.ToUpper(digits) + "\r\n", colons,
		"sha256 Fingerprint=" + colons, "SHA256 Fingerprint=" + colons + "\n", strings.ReplaceAll(colons, ":", " "),
	} {
		if got, err := pki.ParseFingerprint(text); err != nil || got.String() != "sha256:"+digits {
			t.Errorf("%q: got %s, %v", text, got, err)
		}
	}
	for _, text := range []string{"", digits[1:], digits + "0", "g" + digits[1:], "sha1:" + digits, strings.Repeat("0", 64)} {
		_, err := pki.ParseFingerprint(text)
		if fault.KindOf(err) != fault.Usage || !strings.Contains(fault.HintOf(err), "sha256:<64 hex digits>") {
			t.Errorf("%q: got %v, want a usage error that shows the form", text, err)
		}
	}
}

func FuzzFingerprint(f *testing.F) {
	f.Add("sha256 Fingerprint=" + strings.Repeat("AB:", 31) + "CD")
	f.Fuzz(func(t *testing.T, text string) {
		if parsed, err := pki.ParseFingerprint(text); err == nil {
			if again, err := pki.ParseFingerprint(parsed.String()); err != nil || again != parsed {
				t.Errorf("%q does not survive printing: %v", text, err)
			}
		}
	})
}

func TestASerialCarriesItsGeneration(t *testing.T) {
	for _, generation := range []pki.Generation{0, 1, 1798761600000, 1<<48 - 1} {
		serial := pki.NewSerial(generation)
		read, err := pki.ParseSerial("serial=" + strings.ToUpper(serial.String()) + "\n")
		if err != nil || read != serial || pki.SerialOf(&x509.Certificate{SerialNumber: serial.Int()}).Generation() != generation {
			t.Errorf("generation %d: %s was read as %s, generation %d, %v", generation, serial, read, read.Generation(), err)
		}
	}
	if foreign, _ := pki.ParseSerial("7f000000000001aabbccddeeff001122"); foreign.Generation() != 0 {
		t.Errorf("a foreign serial has generation %d", foreign.Generation())
	}
}

func TestSerialsSpreadEvenly(t *testing.T) {
	var tenths [10]int
	for range 10000 {
		tenths[int(pki.NewSerial(1).Spread()*10)]++
	}
	if slices.Min(tenths[:]) < 750 { // eight standard deviations
		t.Errorf("10,000 serials fell into tenths as %v", tenths)
	}
}

func FuzzSerial(f *testing.F) {
	f.Add("40:00:00:00:00:00:01:AA:BB:CC:DD:EE:FF:00:11:22")
	f.Fuzz(func(t *testing.T, text string) {
		if serial, err := pki.ParseSerial(text); err == nil && (pki.SerialOf(&x509.Certificate{SerialNumber: serial.Int()}) != serial || serial.Spread() >= 1) {
			t.Errorf("%q gave the unsound serial %s", text, serial)
		}
	})
}

func TestPEMIsReadAsPeopleSaveIt(t *testing.T) {
	root := forge.Root(t, "root")
	ca := root.CA(t, "ca")
	clean := string(pki.EncodeCertificates(root.Cert, ca.Cert))
	for name, content := range map[string]string{
		"CRLF":          strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM":           "\ufeff" + clean,
		"text around":   "Bag Attributes\n  name: x\n" + clean + "sent from my phone",
		"indented":      "  " + strings.ReplaceAll(clean, "\n", "\n  "),
		"no final line": strings.TrimSpace(clean),
	} {
		certs, err := pki.ParseCertificates([]byte(content))
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		chain, err := pki.ChainFor(ca.Key.Public(), certs)
		if err != nil || !slices.EqualFunc(chain, certsOf(ca, root), (*x509.Certificate).Equal) {
			t.Errorf("%s: got %d certificates, %v", name, len(chain), err)
		}
	}
	if _, err := pki.ParseCertificates([]byte(clean[:len(clean)-60])); fault.KindOf(err) != fault.Usage {
		t.Errorf("a chain that is cut short: %v", err)
	}
}

func TestKeysAreReadInEachEncoding(t *testing.T) {
	ec := forge.Key(t)
	sec1, _ := x509.MarshalECPrivateKey(ec)
	pkcs8, _ := pki.EncodePrivateKey(ec)
	parameters := pem.EncodeToMemory(&pem.Block{Type: "EC PARAMETERS", Bytes: []byte{6, 5, 43, 129, 4, 0, 34}})
	for _, content := range [][]byte{pkcs8, append(parameters, pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: sec1})...)} {
		if key, err := pki.ParsePrivateKey(content); err != nil || !pki.SameKey(key.Public(), ec.Public()) {
			t.Errorf("%.30s: %v", content, err)
		}
	}
	old, _ := rsa.GenerateKey(rand.Reader, 1024)
	key, err := pki.ParsePrivateKey(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(old)}))
	if err != nil || !pki.SameKey(key.Public(), old.Public()) {
		t.Errorf("PKCS#1: %v", err)
	}
}

func TestARequestMustBeSignedByItsP384Key(t *testing.T) {
	key := forge.Key(t)
	good, _ := pki.NewRequest("東京-01", key)
	if request, err := pki.ParseRequest(good); err != nil || request.Name != "東京-01" || !request.Key.Equal(key.Public()) {
		t.Errorf("got %q, %v", request.Name, err)
	}
	block, _ := pem.Decode(good)
	block.Bytes = bytes.Replace(block.Bytes, []byte("-01"), []byte("-02"), 1)
	small, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	weak, _ := pki.NewRequest("a", small)
	for says, content := range map[string][]byte{"not signed": pem.EncodeToMemory(block), "not P-384": weak, "no PEM": []byte("x")} {
		if _, err := pki.ParseRequest(content); fault.CodeOf(err) != fault.Malformed || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
}

func FuzzPEM(f *testing.F) {
	root := forge.Root(f, "root")
	request, _ := pki.NewRequest("a", root.Key)
	f.Add(append(pki.EncodeCertificates(root.Cert), request...))
	f.Fuzz(func(t *testing.T, content []byte) {
		certs, certErr := pki.ParseCertificates(content)
		_, keyErr := pki.ParsePrivateKey(content)
		_, requestErr := pki.ParseRequest(content)
		for _, err := range []error{certErr, keyErr, requestErr} {
			if err != nil && fault.KindOf(err) != fault.Usage {
				t.Errorf("bad input gave %v", err)
			}
		}
		if certErr == nil && len(certs) == 0 {
			t.Error("no certificate and no error")
		}
	})
}
