package setupweb

import (
	"cmp"
	"crypto/x509"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

const fromConfig = "Set in this Hub's config."

// field is one input. Only a text field has a Value, so no secret returns to the browser.
type field struct {
	Name, Type, Label, Help, Value string
	Fixed, Focus                   bool
	Problem                        *localweb.Problem
}

func (f *field) fix(value string) { f.Value, f.Help, f.Fixed = value, fromConfig, true }

// readText reads a text field, and keeps it for the next try.
func (f *field) readText(r *http.Request) string {
	f.Value = strings.TrimSpace(r.PostFormValue(f.Name))
	return f.Value
}

// uploaded returns a file and its name. The content is nil if no file was chosen.
func (f *field) uploaded(r *http.Request) (name string, content []byte) {
	file, header, err := r.FormFile(f.Name)
	if err != nil {
		return "", nil
	}
	defer file.Close()
	content, _ = io.ReadAll(file) // it is in memory
	return header.Filename, content
}

type form struct {
	Code string

	Hosts, TrustDomain, CACert, CAKey                 field
	AdminName, Password, PasswordAgain, ClusterSecret field

	FixedCA, Upload bool
	// KeptCerts carries uploaded certificates to the next try, since no page can fill in a file input.
	KeptCerts      string
	SecretsDropped bool
	// Problem is an error that belongs to no field.
	Problem *localweb.Problem
}

func (s *session) blankForm() *form {
	f := &form{
		Code: s.code, FixedCA: len(s.Given.Certs) > 0,
		Hosts: field{
			Name: "hosts", Type: "text", Label: "Host names", Focus: true,
			Help: "How your hosts reach this Hub: names or addresses, such as hub.example.org, with commas between. They are told the first.",
		},
		TrustDomain: field{
			Name: "trust_domain", Type: "text", Label: "Trust domain", Value: identity.DefaultTrustDomain,
			Help: "Part of every host's identity. It cannot be changed later.",
		},
		CACert: field{Name: "ca_cert", Type: "file", Label: "CA certificate", Help: "PEM, DER or PKCS#7, with the rest of its chain in any order."},
		CAKey: field{
			Name: "ca_key", Type: "file", Label: "CA private key",
			Help: "PEM or DER, not encrypted. Leave it out if “scout-hub ca csr” made the key here.",
		},
		AdminName:     field{Name: "admin_name", Type: "text", Label: "User name"},
		Password:      field{Name: "admin_password", Type: "password", Label: "Password"},
		PasswordAgain: field{Name: "admin_password_again", Type: "password", Label: "Password again"},
		ClusterSecret: field{
			Name: "cluster_secret", Type: "password", Label: "Cluster secret", Fixed: s.HasClusterSecret,
			Help: "The same on every Hub, and at least 32 characters. “openssl rand -hex 32” makes one.",
		},
	}
	f.AdminName.Fixed = s.HasUsers
	if len(s.Given.Hosts) > 0 {
		f.Hosts.fix(strings.Join(s.Given.Hosts, ", "))
	}
	if !s.Given.TrustDomain.IsZero() {
		f.TrustDomain.fix(s.Given.TrustDomain.Name())
	}
	return f
}

// Fields lists them in the page's order.
func (f *form) Fields() []field {
	return []field{f.Hosts, f.TrustDomain, f.CACert, f.CAKey, f.AdminName, f.Password, f.PasswordAgain, f.ClusterSecret}
}

// Failed reports whether there is any problem to show.
func (f *form) Failed() bool {
	return f.Problem != nil || slices.ContainsFunc(f.Fields(), func(f field) bool { return f.Problem != nil })
}

// read adds a submission to what config gave, and notes every problem beside its field.
func (f *form) read(r *http.Request, choice setup.Choice) setup.Choice {
	f.Hosts.Focus = false
	var err error
	if !f.Hosts.Fixed {
		choice.Hosts, err = ca.ParseHosts([]string{f.Hosts.readText(r)})
		if f.Hosts.Problem = localweb.ProblemOf(err); f.Hosts.Value == "" {
			f.Hosts.Problem.Hint = "Give the name or address by which your hosts reach it."
		}
	}
	if !f.TrustDomain.Fixed {
		choice.TrustDomain, err = identity.ParseTrustDomain(cmp.Or(f.TrustDomain.readText(r), identity.DefaultTrustDomain))
		f.TrustDomain.Problem = localweb.ProblemOf(err)
	}
	if f.Upload = !f.FixedCA && r.PostFormValue("ca") == "upload"; f.Upload {
		choice.Certs = f.readCerts(r)
		choice.Key, err = pki.ReadKeyFile(f.CAKey.uploaded(r))
		f.CAKey.Problem = localweb.ProblemOf(err)
	}
	if !f.AdminName.Fixed {
		choice.Admin, choice.AdminPassword = f.readAdmin(r)
	}
	if secret := strings.TrimSpace(r.PostFormValue(f.ClusterSecret.Name)); secret != "" && !f.ClusterSecret.Fixed {
		choice.ClusterSecret = secret
		if f.ClusterSecret.Problem = localweb.ProblemOf(account.CheckClusterSecret(secret)); f.ClusterSecret.Problem != nil {
			f.ClusterSecret.Problem.Hint = "Give a longer one, or none for a single Hub."
		}
	}
	f.SecretsDropped = f.Upload && len(choice.Key) > 0 || choice.AdminPassword != "" || choice.ClusterSecret != ""
	return choice
}

func (f *form) readCerts(r *http.Request) []*x509.Certificate {
	name, content := f.CACert.uploaded(r)
	if content == nil {
		content = []byte(r.PostFormValue("kept_certs"))
	}
	if len(content) == 0 {
		f.CACert.Problem = &localweb.Problem{Message: "There is no certificate to upload.", Hint: "Choose its file, or let the Hub generate a CA."}
		return nil
	}
	certs, err := pki.ReadCertificates(name, content)
	if f.CACert.Problem = localweb.ProblemOf(err); err == nil {
		// Encoded afresh, since the file may hold the key too.
		f.KeptCerts = string(pki.EncodeCertificates(certs...))
		var names []string
		for _, cert := range certs {
			names = append(names, "“"+cmp.Or(cert.Subject.CommonName, cert.Subject.String())+"”")
		}
		f.CACert.Help = "Kept from your last try: " + strings.Join(names, ", ") + ". Choose a file only to replace that."
	}
	return certs
}

func (f *form) readAdmin(r *http.Request) (account.Name, string) {
	typed, password, again := f.AdminName.readText(r), r.PostFormValue(f.Password.Name), r.PostFormValue(f.PasswordAgain.Name)
	if typed+password+again == "" {
		return "", ""
	}
	name, err := account.ParseName(typed)
	f.AdminName.Problem = localweb.ProblemOf(err)
	switch f.Password.Problem = localweb.ProblemOf(account.CheckPassword(password)); {
	case password == "":
		f.Password.Problem = &localweb.Problem{Message: "The admin user needs a password.", Hint: "Give one, or clear the user name."}
	case password != again:
		f.PasswordAgain.Problem = &localweb.Problem{Message: "The two passwords differ.", Hint: "Type both again."}
	}
	return name, password
}

// showError shows why setup was refused, and returns the HTTP status.
func (f *form) showError(err error) (status int) {
	if bad, ok := errors.AsType[setup.BadCA](err); ok && f.Upload {
		if bad.OfKey {
			f.CAKey.Problem = localweb.ProblemOf(err)
		} else {
			f.CACert.Problem = localweb.ProblemOf(err)
		}
		return http.StatusBadRequest
	}
	f.Problem = localweb.ProblemOf(err)
	if fault.KindOf(err) == fault.Usage {
		return http.StatusBadRequest
	}
	return http.StatusInternalServerError
}
