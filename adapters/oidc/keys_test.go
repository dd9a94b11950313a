package oidc_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"cyphers.example/scout/adapters/oidc"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/test/rig/issuer"
)

func TestKeysCountOnlyFromTheIssuerOverHTTPS(t *testing.T) {
	keys := issuer.Start(t)
	plain := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, keys.JWKS()) }))
	defer plain.Close()
	const discovery = `{"issuer": %q, "jwks_uri": %q}`
	for name, c := range map[string]struct {
		document func(self string) string
		works    bool
	}{
		"good":                {func(self string) string { return fmt.Sprintf(discovery, self, keys.URL+"/keys") }, true},
		"another issuer":      {func(string) string { return fmt.Sprintf(discovery, keys.URL, keys.URL+"/keys") }, false},
		"plain HTTP":          {func(self string) string { return fmt.Sprintf(discovery, self, plain.URL) }, false},
		"a redirect to plain": {func(self string) string { return fmt.Sprintf(discovery, self, self+"/moved") }, false},
		"too large": {func(self string) string {
			return fmt.Sprintf(discovery, self, keys.URL+"/keys") + strings.Repeat(" ", 1<<20)
		}, false},
	} {
		server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/moved" {
				http.Redirect(w, r, plain.URL, http.StatusFound)
				return
			}
			fmt.Fprint(w, c.document("https://"+r.Host))
		}))
		verifier := &oidc.Verifier{Transport: keys.Transport}
		_, err := verifier.Verify(t.Context(), join.OIDC{Issuer: join.Issuer(server.URL)}, keys.Token("a", issuer.Claims{"iss": server.URL}))
		if failed := fault.CodeOf(err) == fault.Unavailable && verifier.FetchFailures() == 1; c.works && err != nil || !c.works && !failed {
			t.Errorf("%s: %v", name, err)
		}
		server.Close()
	}
	if _, err := new(oidc.Verifier).Verify(t.Context(), join.OIDC{Issuer: keys.URL}, keys.Token("a", nil)); fault.CodeOf(err) != fault.Unavailable {
		t.Errorf("an issuer that no CA of the system vouches for: %v", err)
	}
}
