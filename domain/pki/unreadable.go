package pki

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"strings"

	"cyphers.example/scout/domain/fault"
)

// flaws are what OpenSSL lets pass and package x509 does not. Its errors have no types, so each is known by its text.
var flaws = []struct{ says, flaw, fix string }{
	{"IP constraint", "has an empty or malformed IP range in its name constraints",
		"that entry left out, or written as an address and a mask, such as IP:0.0.0.0/0.0.0.0"},
	{"empty name constraints", "has name constraints with no entry", "no nameConstraints extension"},
	{"URI constraint", "has a URI in its name constraints that is no bare domain", "a domain there, such as URI:example.org, with no scheme or path"},
	{"Name constraint", "has a malformed name in its name constraints", "bare domains there, such as DNS:example.org, with no wildcard, space or final dot"},
	{"negative serial", "has a negative serial number", "a positive one"},
	{"RDNSequence", "has a name with a character that its string type does not allow, or of an unusual type", "its subject and its issuer as UTF8String (string_mask = utf8only)"},
	{"duplicate extension", "has the same extension twice", "each extension once"},
	{"marked critical", "marks an extension critical that must not be", "the key identifiers and authorityInfoAccess not critical"},
	{"ECDSA parameters", "spells out its key's curve, where it must name it", "a named curve (-pkeyopt ec_param_enc:named_curve)"},
	{"elliptic curve", "has a key on a curve that is not supported", "a P-384, P-256 or RSA key"},
	{"cannot parse URI", "has a malformed URI among its alternative names", "that name corrected or left out"},
	{"certificate policies", "has malformed or repeated certificate policies", "each policy once"},
}

// errUnreadable tells a certificate that was issued with a flaw from one that was damaged on its way.
func errUnreadable(der []byte, cause error) error {
	var cert struct {
		TBS struct {
			Version                                      asn1.RawValue `asn1:"optional,explicit,tag:0"`
			Serial, Algorithm, Issuer, Validity, Subject asn1.RawValue
		}
		Algorithm pkix.AlgorithmIdentifier
		Signature asn1.BitString
	}
	if _, err := asn1.Unmarshal(der, &cert); err != nil {
		return fault.Usage.Errorf("a certificate is cut short or damaged: %w", cause).Hint("copy it again")
	}
	flaw, fix := "does not keep to RFC 5280", "that field corrected or left out"
	for _, known := range flaws {
		if strings.Contains(cause.Error(), known.says) {
			flaw, fix = known.flaw, known.fix
			break
		}
	}
	var subject pkix.RDNSequence
	_, _ = asn1.Unmarshal(cert.TBS.Subject.FullBytes, &subject) // the flaw may be in the name
	return fault.Usage.Errorf("the certificate %.120q %s (%w)", subject.String(), flaw, cause).
		Hint("OpenSSL may read it, but the Hub and its hosts cannot: have it issued again with %s", fix)
}
