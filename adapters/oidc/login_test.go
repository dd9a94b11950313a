package oidc

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
)

func TestALoginUsesNoPlainEndpoint(t *testing.T) {
	var plain string
	provider := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer": "https://%s", %q: "http://%[1]s/plain"}`, r.Host, plain)
	}))
	defer provider.Close()
	defer func(usual http.RoundTripper) { http.DefaultTransport = usual }(http.DefaultTransport)
	http.DefaultTransport = provider.Client().Transport
	for _, plain = range []string{"authorization_endpoint", "token_endpoint", "device_authorization_endpoint"} {
		if _, err := Discover(t.Context(), access.Provider{Issuer: join.Issuer(provider.URL)}); fault.KindOf(err) != fault.Trust {
			t.Errorf("with a plain %s: %v", plain, err)
		}
	}
}
