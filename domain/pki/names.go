package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strings"
)

// Package x509 applies name constraints only to alternative names. OpenSSL also applies them to the
// subject, to an email address in it, and to a leaf's common name. This file does as OpenSSL does.

// notDNS ends a common name that the CA's constraints would forbid as a DNS name.
const notDNS = " (not DNS)"

var (
	oidSubjectAltName = asn1.ObjectIdentifier{2, 5, 29, 17}
	oidEmailAddress   = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 9, 1}
	// kindNames has the kinds of name that OpenSSL can hold to a constraint.
	kindNames = map[int]string{tagEmail: "email", tagDNS: "DNS", tagDirectory: "dirName", tagURI: "URI", tagIP: "IP"}
	// looksLikeDNS matches the common names that OpenSSL takes for DNS names.
	looksLikeDNS = regexp.MustCompile(`^\w([\w-]*\w)?(\.\w([\w-]*\w)?)+$`)
)

// NameOf returns the name that a leaf was issued for, which may have been shortened.
func NameOf(leaf *x509.Certificate) string {
	return strings.TrimSuffix(leaf.Subject.CommonName, notDNS)
}

// IsNamed reports whether a leaf has the common name that some chain gives for this name.
func IsNamed(leaf *x509.Certificate, name string) bool {
	return leaf.Subject.CommonName == name || leaf.Subject.CommonName == markedNotDNS(name)
}

func markedNotDNS(name string) string {
	runes := []rune(name)
	return string(runes[:min(len(runes), maxCommonName-len(notDNS))]) + notDNS
}

// commonName marks a leaf's common name if the chain would forbid it. To refuse instead would strand the
// host at a change of CA, over a name that nothing should be authorized on.
func (c Chain) commonName(template x509.Certificate) string {
	forbidden := func() bool {
		template.RawSubject, _ = asn1.Marshal(template.Subject.ToRDNSequence()) // signing reports the same error
		return c.checkPermits(&template, subjectNames(&template)) != nil
	}
	name := template.Subject.CommonName
	if !forbidden() {
		return name
	}
	template.Subject.CommonName = markedNotDNS(name)
	if forbidden() {
		return name
	}
	return template.Subject.CommonName
}

// checkConstraints holds a leaf, and each CA, to the name constraints of all the CAs above it.
func (c Chain) checkConstraints(leaf *x509.Certificate) error {
	for i, cert := range slices.Concat(Chain{leaf}, c[:len(c)-1]) {
		if cert.IsCA && slices.Equal(cert.RawSubject, cert.RawIssuer) {
			continue // RFC 5280 exempts a CA's certificate for its own next key
		}
		if err := c[i:].checkPermits(cert, slices.Concat(subjectNames(cert), alternativeNames(cert))); err != nil {
			return err
		}
	}
	return nil
}

func (c Chain) checkPermits(cert *x509.Certificate, names []subtree) error {
	for _, ca := range c {
		limits, _, err := constraintsOf(ca)
		if err != nil {
			return err
		}
		for _, name := range names {
			ranged := func(s subtree) bool { return s.sameKind(name) && (s.Minimum != 0 || len(s.Maximum.FullBytes) > 0) }
			// Package x509 takes an empty URI for all hosts, and OpenSSL for none.
			covers := func(s subtree) bool { return name.within(s) && (s.Base.Tag != tagURI || len(s.Base.Bytes) > 0) }
			switch all := slices.Concat(limits.Permitted, limits.Excluded); {
			case kindNames[name.Base.Tag] == "":
				if slices.ContainsFunc(all, name.sameForm) {
					return unusable(cert, "has an alternative name that is under name constraints, and of a kind that OpenSSL cannot check").
						Hint(reissue + "only DNS, IP, URI, email and directory names")
				}
			case slices.ContainsFunc(all, ranged):
				return unusable(ca, "has name constraints with a minimum or a maximum, which OpenSSL refuses").Hint(reissue + "neither")
			case slices.ContainsFunc(limits.Excluded, covers),
				slices.ContainsFunc(limits.Permitted, name.sameKind) && !slices.ContainsFunc(limits.Permitted, covers):
				return errForbidden(ca, cert, name)
			}
		}
	}
	return nil
}

// sameForm is sameKind, except that each type of otherName is a kind of its own.
func (s subtree) sameForm(other subtree) bool {
	return s.sameKind(other) && (s.Base.Tag != tagOther || slices.Equal(firstValue(s.Base.Bytes), firstValue(other.Base.Bytes)))
}

func errForbidden(ca, cert *x509.Certificate, name subtree) error {
	value := string(name.Base.Bytes)
	switch name.Base.Tag {
	case tagDirectory:
		var parts pkix.RDNSequence
		_, _ = asn1.Unmarshal(name.Base.Bytes, &parts) // the name is only shown
		value = parts.String()
	case tagIP:
		value = net.IP(name.Base.Bytes[:len(name.Base.Bytes)/2]).String()
	}
	err := unusable(ca, "has name constraints that forbid the %s name %.120q", kindNames[name.Base.Tag], value)
	switch {
	case cert.IsCA:
		return err.Hint("have %.120q issued again, with names that they permit", cert.Subject.String())
	case name.Base.Tag == tagDirectory:
		return err.Hint("the Hub's certificates have no organization in their subjects; ask for a chain with no constraint on directory names")
	}
	return err.Hint("the name constraints must permit each of the Hub's host names, and the trust domain as a URI, where example.org is that name alone and .example.org those beneath it")
}

func generalName(tag int, value []byte) subtree {
	return subtree{Base: asn1.RawValue{Tag: tag, Bytes: value}}
}

func subjectNames(cert *x509.Certificate) (names []subtree) {
	if len(cert.Subject.ToRDNSequence())+len(cert.Subject.Names) > 0 {
		names = append(names, generalName(tagDirectory, cert.RawSubject))
	}
	for _, attribute := range cert.Subject.Names {
		if address, ok := attribute.Value.(string); ok && attribute.Type.Equal(oidEmailAddress) {
			names = append(names, generalName(tagEmail, []byte(address)))
		}
	}
	if name := cert.Subject.CommonName; !cert.IsCA && len(cert.DNSNames) == 0 && looksLikeDNS.MatchString(name) {
		names = append(names, generalName(tagDNS, []byte(name)))
	}
	return names
}

func alternativeNames(cert *x509.Certificate) (names []subtree) {
	for _, name := range cert.DNSNames {
		names = append(names, generalName(tagDNS, []byte(name)))
	}
	for _, address := range cert.EmailAddresses {
		names = append(names, generalName(tagEmail, []byte(address)))
	}
	for _, uri := range cert.URIs {
		names = append(names, generalName(tagURI, []byte(uri.Hostname())))
	}
	for _, ip := range cert.IPAddresses {
		names = append(names, generalName(tagIP, slices.Concat([]byte(ip), []byte(net.CIDRMask(8*len(ip), 8*len(ip))))))
	}
	var all []asn1.RawValue
	value, _ := extensionOf(cert, oidSubjectAltName)
	_, _ = asn1.Unmarshal(value, &all) // package x509 has read it, and dropped the kinds that it does not check
	for _, name := range all {
		if name.Tag == tagDirectory || kindNames[name.Tag] == "" {
			names = append(names, generalName(name.Tag, name.Bytes))
		}
	}
	return names
}

// relativeNames returns the parts of a distinguished name for comparing: without string types, case and extra space.
func relativeNames(der []byte) (parts []string) {
	var name pkix.RDNSequence
	if _, err := asn1.Unmarshal(der, &name); err != nil {
		return []string{string(der)}
	}
	for _, set := range name {
		var attributes []string
		for _, attribute := range set {
			value := strings.Fields(strings.ToLower(fmt.Sprint(attribute.Value)))
			attributes = append(attributes, fmt.Sprintf("%s=%q", attribute.Type, value))
		}
		slices.Sort(attributes)
		parts = append(parts, strings.Join(attributes, "+"))
	}
	return parts
}
