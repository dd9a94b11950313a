package pki

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"strings"
)

// A joined host's rule and instance are in a dnQualifier of the subject, so that adoption after a restore knows them.
const joinedPrefix = "join:"

func withInstance(subject pkix.Name, profile ScoutProfile) pkix.Name {
	if profile.Instance != "" {
		value := joinedPrefix + profile.JoinRule + ":" + profile.Instance
		subject.ExtraNames = append(subject.ExtraNames, pkix.AttributeTypeAndValue{Type: oidDNQualifier, Value: value})
	}
	return subject
}

// InstanceOf returns the join rule and the instance's hash that a certificate names. Both are empty if its host did not join.
func InstanceOf(cert *x509.Certificate) (rule, instance string) {
	rule, instance, _ = strings.Cut(qualifier(cert, joinedPrefix), ":")
	return rule, instance
}
