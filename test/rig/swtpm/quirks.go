package swtpm

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"encoding/binary"
	"encoding/hex"
	"math/big"
	"os"
	"strconv"
	"time"

	"cyphers.example/scout/test/rig"
)

// EKProfile is the template of an ordinary endorsement certificate.
func EKProfile() *x509.Certificate {
	return &x509.Certificate{NotAfter: time.Now().Add(time.Hour), UnknownExtKeyUsage: []asn1.ObjectIdentifier{{2, 23, 133, 8, 1}}}
}

// IssueWithSerial signs a certificate whose serial has exactly these bytes, even if DER forbids them.
func (m *Maker) IssueWithSerial(template *x509.Certificate, key crypto.PublicKey, serial ...byte) []byte {
	m.t.Helper()
	placeholder := bytes.Repeat([]byte{0x5a}, len(serial))
	template.SerialNumber = new(big.Int).SetBytes(placeholder)
	var cert struct {
		Signed, Algorithm asn1.RawValue
		Signature         asn1.BitString
	}
	rig.Must(asn1.Unmarshal(m.Issue(template, key).Raw, &cert))
	cert.Signed.FullBytes = bytes.Replace(cert.Signed.FullBytes, placeholder, serial, 1)
	digest := sha256.Sum256(cert.Signed.FullBytes)
	signature := rig.Must(m.key.Sign(rand.Reader, digest[:], crypto.SHA256))
	cert.Signature = asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}
	return rig.Must(asn1.Marshal(cert))
}

// StartRSA3072 runs a TPM with certificates at 0x1c0001c, for RSA 3072, and at 0x1c00016, for P-384.
func (m *Maker) StartRSA3072() *TPM {
	m.t.Helper()
	return m.start("--rsa-keysize", "3072")
}

// EK has tpm2-tools derive an endorsement key: rsa or ecc in the low range, or ecc384.
func (m *TPM) EK(algorithm string) crypto.PublicKey {
	m.t.Helper()
	return m.derive("tpm2_createek", "-G", algorithm, "-u", "ek.der")
}

// HighRangeEK derives the high range's rsa2048 or ecc256 key, for which tpm2_createek 5.4 has no template.
func (m *TPM) HighRangeEK(algorithm string) crypto.PublicKey {
	m.t.Helper()
	return m.CustomEK(algorithm, rig.Must(hex.DecodeString("ca3d0a99a2b93906f7a3342414efcfb3a385d44cd1fd459089d19b5071c0b7a0")), "userwithauth", nil)
}

// CustomEK derives an endorsement key with one more attribute than the low range's, and for RSA any unique value.
func (m *TPM) CustomEK(algorithm string, policy []byte, attribute string, unique []byte) crypto.PublicKey {
	m.t.Helper()
	rig.OK(m.t, os.WriteFile(m.Path("policy"), policy, 0o600))
	args := []string{
		"-C", "e", "-G", algorithm + ":aes128cfb", "-L", "policy", "-o", "ek.der",
		"-a", "fixedtpm|fixedparent|sensitivedataorigin|adminwithpolicy|restricted|decrypt|" + attribute,
	}
	if unique != nil {
		rig.OK(m.t, os.WriteFile(m.Path("unique"), append(binary.NativeEndian.AppendUint16(nil, uint16(len(unique))), unique...), 0o600))
		args = append(args, "-u", "unique")
	}
	return m.derive("tpm2_createprimary", args...)
}

func (m *TPM) derive(tool string, args ...string) crypto.PublicKey {
	m.t.Helper()
	m.Tool(tool, append(args, "-c", "ek.ctx", "-f", "der")...)
	return rig.Must(x509.ParsePKIXPublicKey(rig.Must(os.ReadFile(m.Path("ek.der")))))
}

// WriteOwnerNV stores content that only the owner can read.
func (m *TPM) WriteOwnerNV(index string, content []byte) {
	m.t.Helper()
	rig.OK(m.t, os.WriteFile(m.Path("nv"), content, 0o600))
	m.run("tpm2_nvdefine", index, "-C", "o", "-s", strconv.Itoa(len(content)), "-a", "ownerwrite|ownerread")
	m.run("tpm2_nvwrite", index, "-C", "o", "-i", "nv")
}

// WithHeader puts TPM 1.2's header before a certificate.
func WithHeader(der []byte) []byte {
	return append([]byte{0x10, 0x01, 0x00, byte(len(der) >> 8), byte(len(der))}, der...)
}
