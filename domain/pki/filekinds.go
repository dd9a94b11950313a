package pki

import (
	"bytes"
	"crypto/x509"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

// packedKinds are files that may have a certificate or a key inside, and that openssl does not open.
var packedKinds = []struct{ magic, kind, fix string }{
	{"\xfe\xed\xfe\xed", "a Java keystore (JKS)", exportFromJava},
	{"\xce\xce\xce\xce", "a Java keystore (JCEKS)", exportFromJava},
	{"PK\x03\x04", "a ZIP archive", unpack},
	{"\x1f\x8b", "compressed with gzip", unpack},
}

const (
	exportFromJava = "export it as PKCS#12 with Java's keytool, and give that file"
	unpack         = "unpack it, and give the file inside"
)

func checkNotPacked(content []byte) error {
	for _, packed := range packedKinds {
		if bytes.HasPrefix(content, []byte(packed.magic)) {
			return fault.Usage.Errorf("the file is %s, which the Hub does not read", packed.kind).Hint("%s", packed.fix)
		}
	}
	return nil
}

// otherDERKind names DER that is often mistaken for a certificate or a key. It is empty for any other.
func otherDERKind(der []byte) string {
	if _, err := x509.ParseCertificateRequest(der); err == nil {
		return "a certificate request"
	}
	if _, err := x509.ParseRevocationList(der); err == nil {
		return "a revocation list (CRL)"
	}
	if _, err := x509.ParsePKIXPublicKey(der); err == nil {
		return "a public key"
	}
	return ""
}

func pemKind(label string) string {
	return "PEM of the type " + text.Printable(label[:min(len(label), 40)])
}
