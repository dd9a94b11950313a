package pki

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"net"
	"slices"
	"strings"
)

var oidNameConstraints = asn1.ObjectIdentifier{2, 5, 29, 30}

// The tags of a GeneralName, from RFC 5280.
const tagOther, tagEmail, tagDNS, tagDirectory, tagURI, tagIP = 0, 1, 2, 4, 6, 7

// nameConstraints is the extension itself, since package x509 drops the kinds of name that it does not check.
type nameConstraints struct {
	Permitted []subtree `asn1:"optional,omitempty,tag:0"`
	Excluded  []subtree `asn1:"optional,omitempty,tag:1"`
}

type subtree struct {
	Base    asn1.RawValue
	Minimum int           `asn1:"optional,tag:0"`
	Maximum asn1.RawValue `asn1:"optional,tag:1"`
}

func constraintsOf(ca *x509.Certificate) (own nameConstraints, critical bool, err error) {
	for _, extension := range ca.Extensions {
		if extension.Id.Equal(oidNameConstraints) {
			if _, err := asn1.Unmarshal(extension.Value, &own); err != nil {
				return own, false, unusable(ca, "has malformed name constraints: %w", err).Hint(reissue + "them corrected")
			}
			critical = extension.Critical
		}
	}
	return own, critical, nil
}

// nameConstraints returns one extension that allows only what every CA of the chain allows, or none if they allow all.
func (c Chain) nameConstraints() ([]pkix.Extension, error) {
	var all nameConstraints
	var critical bool
	for _, cert := range c {
		own, isCritical, err := constraintsOf(cert)
		if err != nil {
			return nil, err
		}
		all, critical = all.and(own), critical || isCritical
	}
	if len(all.Permitted)+len(all.Excluded) == 0 {
		return nil, nil
	}
	value, err := asn1.Marshal(all)
	return []pkix.Extension{{Id: oidNameConstraints, Critical: critical, Value: value}}, err
}

// and intersects what is permitted, and unites what is excluded.
func (n nameConstraints) and(other nameConstraints) nameConstraints {
	both := nameConstraints{Excluded: slices.Concat(n.Excluded, other.Excluded)}
	for _, s := range slices.Concat(n.Permitted, other.Permitted) {
		if n.permits(s) && other.permits(s) && !slices.ContainsFunc(both.Permitted, s.within) {
			both.Permitted = append(both.Permitted, s)
		}
	}
	// A kind of name with nothing permitted is unconstrained. So where the two have nothing
	// in common, permit one subtree and exclude it too.
	for _, s := range n.Permitted {
		if !slices.ContainsFunc(both.Permitted, s.sameKind) {
			both.Permitted, both.Excluded = append(both.Permitted, s), append(both.Excluded, s)
		}
	}
	return both
}

func (n nameConstraints) permits(s subtree) bool {
	return !slices.ContainsFunc(n.Permitted, s.sameKind) || slices.ContainsFunc(n.Permitted, s.within)
}

func (s subtree) sameKind(other subtree) bool { return s.Base.Tag == other.Base.Tag }

// within reports whether every name in s is also in outer.
func (s subtree) within(outer subtree) bool {
	if !s.sameKind(outer) {
		return false
	}
	a, b := s.Base.Bytes, outer.Base.Bytes
	switch tag := s.Base.Tag; tag {
	case tagDNS, tagURI, tagEmail:
		name, limit := strings.ToLower(string(a)), strings.ToLower(string(b))
		if limit == "" || limit[0] == '.' {
			return strings.HasSuffix(name, limit)
		}
		return name == limit || tag == tagDNS && strings.HasSuffix(name, "."+limit) || tag == tagEmail && strings.HasSuffix(name, "@"+limit)
	case tagIP:
		half := len(a) / 2
		return len(a) == len(b) && bytes.Compare(a[half:], b[half:]) >= 0 && net.IP(a[:half]).Mask(b[half:]).Equal(net.IP(b[:half]).Mask(b[half:]))
	case tagDirectory:
		name, limit := relativeNames(a), relativeNames(b)
		return len(limit) <= len(name) && slices.Equal(name[:len(limit)], limit)
	}
	return bytes.Equal(a, b)
}

// PermitsDNS reports whether the name constraints of every CA in the chain allow a DNS name, which may be a wildcard.
func (c Chain) PermitsDNS(name string) bool {
	dns := func(name string) subtree { return generalName(tagDNS, []byte(name)) }
	within := func(limit string) bool { return dns(name).within(dns(limit)) }
	overlaps := func(limit string) bool {
		_, parent, _ := strings.Cut(limit, ".")
		return within(limit) || strings.EqualFold(name, "*."+parent)
	}
	return !slices.ContainsFunc(c, func(ca *x509.Certificate) bool {
		return len(ca.PermittedDNSDomains) > 0 && !slices.ContainsFunc(ca.PermittedDNSDomains, within) || slices.ContainsFunc(ca.ExcludedDNSDomains, overlaps)
	})
}
