package ca

import (
	"net/url"
	"slices"

	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/policy"
)

// Addresses is this Hub's address list. It is empty until the current signer has signed it.
func (a *Authority) Addresses() policy.SignedAddresses {
	if signed := a.view().signer.addresses.Load(); signed != nil {
		return *signed
	}
	return ""
}

// signAddresses signs once for each signer, since the URLs last as long as the process.
// It needs no database, and a failure shows in the key's warning.
func (a *Authority) signAddresses(v *view) {
	if a.config.EnrollURL == nil || !v.signer.works() || v.signer.addresses.Load() != nil {
		return
	}
	signed, err := policy.Addresses{
		TrustDomain: v.TrustDomain, Hub: string(a.config.Node.ID), IssuedAt: a.now().UTC(),
		URLs: enrollURLs(a.config.EnrollURL(a.hosts[0]), a.hosts),
	}.Sign(v.signer)
	if err == nil {
		_, _, err = signed.Verify()
	}
	if v.signer.signed(err) {
		v.signer.addresses.Store(&signed)
	}
}

// enrollURLs are the public URL, and then each host at the same port.
func enrollURLs(public string, hosts []string) []string {
	urls := []string{public}
	parsed, err := url.Parse(public)
	if err != nil {
		return urls
	}
	for _, host := range hosts {
		if next := endpoint.Enroll.URL(host, parsed.Port()); len(urls) < policy.MaxURLs && !slices.Contains(urls, next) {
			urls = append(urls, next)
		}
	}
	return urls
}
