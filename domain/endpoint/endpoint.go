// Package endpoint reads the addresses of a Hub's ports as people type them.
package endpoint

import (
	"cmp"
	"net"
	"net/url"
	"strconv"
	"strings"

	"cyphers.example/scout/domain/fault"
)

// Port is one of a Hub's ports: its scheme, and its number unless a URL gives another.
type Port struct{ Scheme, Default string }

// The ports.
var (
	Enroll = Port{"https", "7443"}
	NATS   = Port{"tls", "4222"}
	PKI    = Port{"http", "80"} // HTTP's own default, since any program may read this URL in a certificate
	Admin  = Port{"https", "7444"}
)

// URL is the port's address on a host.
func (p Port) URL(host, number string) string {
	return (&url.URL{Scheme: p.Scheme, Host: net.JoinHostPort(host, number)}).String()
}

// Parse returns an address as SCHEME://HOST:PORT. An error does not repeat the text, which
// may hold a password or be a misplaced token.
func (p Port) Parse(text string) (string, error) {
	refuse := func(why string) (string, error) {
		return "", fault.Usage.Errorf("the URL %s", why).
			Hint("write %s://HOST or %[1]s://HOST:PORT, with an IPv6 address in [brackets]", p.Scheme)
	}
	text = strings.TrimSpace(text)
	if !strings.HasPrefix(strings.ToLower(text), p.Scheme+"://") {
		return refuse("does not start with " + p.Scheme + "://")
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Hostname() == "" || strings.Contains(parsed.Hostname(), ":") != strings.HasPrefix(parsed.Host, "[") {
		return refuse("has no valid host and port")
	}
	number, err := strconv.ParseUint(cmp.Or(parsed.Port(), p.Default), 10, 16)
	switch {
	case err != nil || number == 0:
		return refuse("has a port outside 1 to 65535")
	case parsed.User != nil || strings.Trim(parsed.Path, "/")+parsed.RawQuery+parsed.Fragment != "" || strings.Contains(parsed.Host, ","):
		return refuse("has more than a host and a port")
	}
	// The result is stored and read again, and net/url accepts zones that it cannot read once it has escaped them.
	written := p.URL(parsed.Hostname(), strconv.FormatUint(number, 10))
	if again, err := url.Parse(written); err != nil || again.Hostname() != parsed.Hostname() {
		return refuse("has no valid host and port")
	}
	return written, nil
}
