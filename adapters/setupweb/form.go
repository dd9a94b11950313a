package setupweb

import (
	"net/http"
	"slices"
	"strings"

	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/domain/identity"
)

// The names of the inputs that are not fields.
const caChoiceName, startOverName = "ca", "start_over"

// form is the page that asks, blank or after a try.
type form struct {
	Code string

	Hosts, TrustDomain, CACert, CAKey                 field
	AdminName, Password, PasswordAgain, ClusterSecret field

	FixedCA, Upload, NeedsClusterSecret, Tried bool
	// Problems are the errors that belong to no field.
	Problems []*localweb.Problem

	status int
}

func (s *Session) blankForm() *form {
	given := s.page.Given
	f := &form{
		Code: s.code, FixedCA: len(given.Certs) > 0, NeedsClusterSecret: s.page.NeedsClusterSecret, status: http.StatusOK,
		Hosts: field{
			Name: "hosts", Type: textInput, Label: "Host names",
			Help: "How your hosts reach this Hub: names or addresses, such as hub.example.org, with commas between. They are told the first.",
		},
		TrustDomain: field{
			Name: "trust_domain", Type: textInput, Label: "Trust domain", Value: identity.DefaultTrustDomain,
			Help: "Part of every host's identity. It cannot be changed later.",
		},
		CACert: field{Name: "ca_cert", Type: fileInput, Label: "CA certificate", Help: "PEM, DER or PKCS#7, with the rest of its chain in any order."},
		CAKey: field{
			Name: "ca_key", Type: fileInput, Label: "CA private key",
			Help: "PEM or DER, not encrypted. Leave it out if the certificate's file holds it, or if “scout-hub ca csr” made it here.",
		},
		AdminName:     field{Name: "admin_name", Type: textInput, Label: "User name", Fixed: s.page.HasUsers},
		Password:      field{Name: "admin_password", Type: passwordInput, Label: "Password", Fixed: s.page.HasUsers},
		PasswordAgain: field{Name: "admin_password_again", Type: passwordInput, Label: "Password again", Fixed: s.page.HasUsers},
		ClusterSecret: field{
			Name: "cluster_secret", Type: passwordInput, Label: "Cluster secret", Fixed: s.page.HasClusterSecret,
			Help: "The same on every Hub, and at least 32 characters. “openssl rand -hex 32” makes one.",
		},
	}
	f.CACert.Fixed, f.CAKey.Fixed = f.FixedCA, f.FixedCA
	if len(given.Hosts) > 0 {
		f.Hosts.fix(strings.Join(given.Hosts, ", "))
	}
	if !given.TrustDomain.IsZero() {
		f.TrustDomain.fix(given.TrustDomain.Name())
	}
	return f
}

// Fields lists them in the page's order.
func (f *form) Fields() []*field {
	return []*field{&f.Hosts, &f.TrustDomain, &f.CACert, &f.CAKey, &f.AdminName, &f.Password, &f.PasswordAgain, &f.ClusterSecret}
}

// names lists all that a submission may hold.
func (f *form) names() []string {
	names := []string{caChoiceName, startOverName}
	for _, field := range f.Fields() {
		names = append(names, field.Name, field.KeepName())
	}
	return names
}

// Failed reports whether there is any problem to show.
func (f *form) Failed() bool {
	return len(f.Problems) > 0 || slices.ContainsFunc(f.Fields(), func(f *field) bool { return f.Problem != nil })
}

// KeepsAny reports whether any file or secret is kept for the next try.
func (f *form) KeepsAny() bool {
	return slices.ContainsFunc(f.Fields(), func(f *field) bool { return f.Kept != nil })
}

// fill takes a submission. The last try is nil if this is the first.
func (f *form) fill(sent submission, last *form) {
	f.Tried, f.status = true, http.StatusBadRequest
	for i, field := range f.Fields() {
		var earlier *kept
		if last != nil {
			earlier = last.Fields()[i].Kept
		}
		field.fill(sent, earlier)
	}
	if f.Upload = !f.FixedCA && sent.text(caChoiceName) == "upload"; !f.Upload {
		f.CACert.Problem, f.CAKey.Problem = nil, nil // both are hidden, and not used
	}
}
