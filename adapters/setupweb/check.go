package setupweb

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// check adds the form to what config gave, and notes every problem beside its field.
func (f *form) check(ctx context.Context, page Page) setup.Choice {
	choice := page.Given
	if !f.Hosts.Fixed {
		choice.Hosts = f.readHosts()
	}
	if !f.TrustDomain.Fixed {
		choice.TrustDomain = f.readTrustDomain()
	}
	if f.Upload {
		choice.Certs = f.readCerts()
		choice.Key = f.readKey()
	}
	if page.CheckCA != nil {
		errs := page.CheckCA(ctx, choice)
		f.Hosts.fail(errs.Hosts)
		f.TrustDomain.fail(errs.TrustDomain)
		f.failCA(&f.CACert, errs.Certs)
		f.failCA(&f.CAKey, errs.Key)
	}
	if !f.AdminName.Fixed {
		choice.Admin, choice.AdminPassword = f.readAdmin()
	}
	if !f.ClusterSecret.Fixed {
		choice.ClusterSecret = f.readClusterSecret()
	}
	f.checkPorts(page)
	return choice
}

func (f *form) checkPorts(page Page) {
	if page.CheckPorts != nil {
		for _, err := range page.CheckPorts() {
			f.Problems = append(f.Problems, localweb.ProblemOf(err))
		}
	}
}

// readHosts takes only commas between names. A flag may have spaces there, but on a form "my hub" is meant as one name.
func (f *form) readHosts() []string {
	var good, messages []string
	var hint string
	for entry := range strings.SplitSeq(f.Hosts.Value, ",") {
		if entry = strings.TrimSpace(entry); entry == "" {
			continue
		}
		if len(strings.Fields(entry)) > 1 {
			messages = append(messages, fmt.Sprintf("The host %.80q has a space in it.", entry))
			hint = "Write a name without spaces, such as hub.example.org, and put commas between several."
		} else if _, err := ca.ParseHosts([]string{entry}); err != nil {
			problem := localweb.ProblemOf(err)
			messages, hint = append(messages, problem.Message), cmp.Or(hint, problem.Hint)
		} else {
			good = append(good, entry)
		}
	}
	hosts, err := ca.ParseHosts(good)
	if len(messages) > 0 {
		f.Hosts.refuse(strings.Join(messages, " "), hint)
	} else if err != nil {
		f.Hosts.refuse("The Hub needs a host name.", "Give the name or address by which your hosts reach it.")
	}
	return hosts
}

// readTrustDomain returns the zero value for a bad one.
func (f *form) readTrustDomain() spiffeid.TrustDomain {
	domain, err := identity.ParseTrustDomain(cmp.Or(f.TrustDomain.Value, identity.DefaultTrustDomain))
	if f.TrustDomain.fail(err); f.TrustDomain.Problem != nil {
		return spiffeid.TrustDomain{}
	}
	return domain
}

func (f *form) readCerts() []*x509.Certificate {
	file := f.CACert.given()
	if len(file.content) == 0 {
		f.CACert.refuse("There is no certificate to upload.", "Choose its file, or let the Hub generate a CA.")
		return nil
	}
	certs, err := pki.ReadCertificates(file.fileName, file.content)
	if f.CACert.fail(err); err != nil {
		return nil
	}
	const maxNamed = 4
	var names []string
	for _, cert := range certs[:min(len(certs), maxNamed)] {
		names = append(names, nameOf(cert))
	}
	if len(certs) > maxNamed {
		names = append(names, fmt.Sprintf("and %d more", len(certs)-maxNamed))
	}
	f.CACert.Kept.summary = " (" + strings.Join(names, ", ") + ")"
	if pki.CheckHasCA(certs, time.Now()) == nil {
		f.CACert.Warning = noRootWarning(certs, time.Now(), "Add that CA's certificate to the file, and any above it, or go on without.")
	}
	return certs
}

func (f *form) readKey() ports.KeyRef {
	file := f.CAKey.given()
	if file.isZero() && pki.HoldsPrivateKey(f.CACert.given().content) {
		file = f.CACert.given()
	}
	key, err := pki.ReadKeyFile(file.fileName, file.content)
	f.CAKey.fail(err)
	if above, here := f.CACert.Problem, f.CAKey.Problem; above != nil && here != nil && here.Command != "" && here.Command == above.Command {
		here.Hint, here.Command = "The command above converts it. Choose its result here too.", ""
	}
	return key
}

// failCA notes an error of the CA beside its field, or at the top if config gave the CA.
func (f *form) failCA(at *field, err error) {
	if f.Upload {
		at.fail(err)
	} else if err != nil {
		f.Problems = append(f.Problems, localweb.ProblemOf(err))
	}
}

func (f *form) readAdmin() (account.Name, string) {
	password, again := string(f.Password.given().content), string(f.PasswordAgain.given().content)
	if f.AdminName.Value+password+again == "" {
		return "", ""
	}
	if f.AdminName.Value == "" {
		f.AdminName.refuse("The admin user needs a name.", "Give one such as alice, or uncheck both passwords to have no admin user.")
	}
	name, err := account.ParseName(f.AdminName.Value)
	f.AdminName.fail(err)
	if password == "" {
		f.Password.refuse("The admin user needs a password.", "Give one, or clear the user name.")
	} else if password != again {
		f.PasswordAgain.refuse("The two passwords differ.", "Type this one again, or both.")
	}
	f.Password.fail(account.CheckPassword(password))
	return name, password
}

func (f *form) readClusterSecret() string {
	secret := strings.TrimSpace(string(f.ClusterSecret.given().content))
	switch err := account.CheckClusterSecret(secret); {
	case f.NeedsClusterSecret && secret == "":
		f.ClusterSecret.refuse("A Hub of a cluster needs the cluster secret.", "Make one, and give the same to every Hub.")
	case f.NeedsClusterSecret && err != nil:
		f.ClusterSecret.refuse(localweb.Sentence(err.Error()), "Give a longer one.")
	case f.ClusterSecret.Kept != nil && err != nil:
		f.ClusterSecret.refuse(localweb.Sentence(err.Error()), "Give a longer one, or uncheck it for a single Hub.")
	}
	return secret
}

// showError shows why setup was refused, after the form had passed its checks.
func (f *form) showError(err error) {
	switch bad, ofCA := errors.AsType[setup.BadCA](err); {
	case ofCA && bad.OfKey:
		f.failCA(&f.CAKey, err)
	case ofCA:
		f.failCA(&f.CACert, err)
	default:
		if f.Problems = append(f.Problems, localweb.ProblemOf(err)); fault.KindOf(err) != fault.Usage {
			f.status = http.StatusInternalServerError
		}
	}
}
