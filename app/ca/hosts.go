package ca

import (
	"net/netip"
	"slices"
	"strings"

	"golang.org/x/net/idna"

	"cyphers.example/scout/domain/fault"
)

var hostNames = idna.New(idna.MapForLookup(), idna.BidiRule(), idna.VerifyDNSLength(true))

// ParseHosts reads the Hub's names and addresses into the form that a certificate holds, in
// order and without repeats. An entry may list several, separated by commas or spaces.
func ParseHosts(entries []string) ([]string, error) {
	var hosts []string
	for entry := range strings.FieldsSeq(strings.ReplaceAll(strings.Join(entries, " "), ",", " ")) {
		host, err := parseHost(entry)
		if err != nil {
			return nil, err
		}
		if !slices.Contains(hosts, host) {
			hosts = append(hosts, host)
		}
	}
	if len(hosts) == 0 {
		return nil, fault.Usage.Errorf("the Hub needs a host name").Code(fault.Malformed).
			Hint("give --host with the name or address by which Scouts reach it")
	}
	return hosts, nil
}

func parseHost(text string) (string, error) {
	refuse := func(why string) (string, error) {
		return "", fault.Usage.Errorf("the host %.80q %s", text, why).Code(fault.Malformed).
			Hint("give the bare name or address by which Scouts reach the Hub, such as hub.example.org")
	}
	name, nameErr := hostNames.ToASCII(strings.TrimSuffix(text, "."))
	if nameErr != nil {
		name = strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")
	}
	addr, addrErr := netip.ParseAddr(name)
	switch {
	case addrErr == nil && (addr.Unmap().IsUnspecified() || addr.Zone() != ""):
		return refuse("is no address that another machine can dial")
	case addrErr == nil:
		return addr.Unmap().String(), nil
	case strings.ContainsAny(text, ":/"):
		return refuse("has a scheme, port or path")
	case nameErr != nil || strings.Trim(name[strings.LastIndex(name, ".")+1:], "0123456789") == "":
		return refuse("is neither a DNS name nor an IP address")
	}
	return name, nil
}
