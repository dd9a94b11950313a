package setupweb

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"net/http"
	"time"

	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/pki"
)

// result is the page that follows setup.
type result struct {
	setup.Outcome
	Steps    []Step
	Warnings []localweb.Problem
	// Late is set for a submission that did not count, since another came first.
	Late bool
	// StartProblem is why the Hub does not serve, if it does not.
	StartProblem    *localweb.Problem
	UsersFromConfig bool
	MinutesLeft     int
}

func (r result) status() int {
	switch {
	case r.StartProblem != nil:
		return http.StatusInternalServerError
	case r.Late:
		return http.StatusConflict
	}
	return http.StatusOK
}

// CAName is that of the issuing CA.
func (r result) CAName() string { return nameOf(r.Chain.CA()) }

// CAEnd is the day on which the first certificate of the chain expires.
func (r result) CAEnd() string { return day(r.Chain.NotAfter()) }

func nameOf(cert *x509.Certificate) string {
	return "“" + cmp.Or(cert.Subject.CommonName, cert.Subject.String()) + "”"
}

func day(t time.Time) string { return t.UTC().Format("2 January 2006") }

func chainWarnings(chain pki.Chain, now time.Time) (warnings []localweb.Problem) {
	if len(chain) > 0 && ca.ExpiresSoon(chain, now) {
		warnings = append(warnings, localweb.Problem{
			Message: fmt.Sprintf("The CA ends soon, on %s.", day(chain.NotAfter())),
			Hint:    "Every host's certificate ends with it. Replace it well before then, as the manual's new-ca.md describes.",
		})
	}
	if warning := noRootWarning(chain, now, "Hosts enroll all the same. To verify with OpenSSL, add that CA's certificate to a copy of ca.pem."); warning != nil {
		warnings = append(warnings, *warning)
	}
	return warnings
}

// noRootWarning is nil if the certificates lead to a root.
func noRootWarning(certs []*x509.Certificate, now time.Time, fix string) *localweb.Problem {
	missing := pki.MissingIssuer(certs, now)
	if missing == "" {
		return nil
	}
	return &localweb.Problem{
		Message: "The chain leads to no root: it lacks “" + missing + "”.",
		Hint:    "The limits above it go unchecked, and OpenSSL will not verify with a host's exported ca.pem alone. " + fix,
	}
}
