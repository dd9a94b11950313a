package outside_test

import (
	"bytes"
	"crypto/x509"
	"io"
	"net/http"
	"strings"
	"testing"

	zx509 "github.com/zmap/zcrypto/x509"
	"github.com/zmap/zlint/v3"
	"github.com/zmap/zlint/v3/lint"
	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestZlintFindsNoErrorInWhatTheHubSigns(t *testing.T) {
	t.Parallel()
	// The other sources are the rules of the public web, which a private CA does not follow.
	rfcs, err := lint.GlobalRegistry().Filter(lint.FilterOptions{
		IncludeSources: lint.SourceList{lint.RFC5280, lint.RFC5480, lint.RFC3279, lint.RFC5891, lint.RFC6960, lint.RFC8813},
	})
	rig.OK(t, err)
	hub := programs.NewHub(t).Init("--host", "hub.example.org").Serve()
	issuing, root := authorities(t, hub)
	server, staple := served(t, hub)
	scout := hub.Enroll()
	client := leafOf(t, scout)

	for what, cert := range map[string]*x509.Certificate{
		"the root": root, "the issuing CA": issuing, "the Hub's certificate": server, "a Scout's certificate": client,
		"a certificate with a long name that is not ASCII": leafOf(t, hub.Enroll("--name", strings.Repeat("東京", 100))),
	} {
		parsed, err := zx509.ParseCertificate(cert.Raw)
		rig.OK(t, err)
		wantNoError(t, what, zlint.LintCertificateEx(parsed, rfcs))
	}
	lintAnswer := func(what string, der []byte) {
		answer, err := ocsp.ParseResponse(der, issuing)
		rig.OK(t, err)
		wantNoError(t, what, zlint.LintOcspResponseEx(answer, rfcs))
	}
	lintStatus := func(when string, revoked int) {
		list, err := zx509.ParseRevocationList(fetch(t, client.CRLDistributionPoints[0]))
		rig.OK(t, err)
		if len(list.RevokedCertificates) != revoked {
			t.Fatalf("the CRL %s has %d entries", when, len(list.RevokedCertificates))
		}
		wantNoError(t, "the CRL "+when, zlint.LintRevocationListEx(list, rfcs))
		lintAnswer("the OCSP answer "+when, askOCSP(t, client, issuing))
	}
	lintAnswer("the staple", staple)
	lintStatus("before a revocation", 0)
	hub.Do("agent", "revoke", scout.Status().AgentID).OK()
	lintStatus("after a revocation", 1)
}

func wantNoError(t *testing.T, what string, results *zlint.ResultSet) {
	t.Helper()
	passed := 0
	for name, result := range results.Results {
		switch result.Status {
		case lint.Pass:
			passed++
		case lint.Error, lint.Fatal:
			t.Errorf("%s: %s: %s", what, name, result.Details)
		case lint.Warn, lint.Notice:
			t.Logf("%s: %s: %s", what, name, result.Details)
		}
	}
	if passed == 0 {
		t.Errorf("%s passed no lint", what)
	}
}

func askOCSP(t *testing.T, cert, issuer *x509.Certificate) []byte {
	t.Helper()
	request, err := ocsp.CreateRequest(cert, issuer, nil)
	rig.OK(t, err)
	reply, err := http.Post(cert.OCSPServer[0], "application/ocsp-request", bytes.NewReader(request))
	rig.OK(t, err)
	defer reply.Body.Close()
	answer, err := io.ReadAll(reply.Body)
	rig.OK(t, err)
	return answer
}
