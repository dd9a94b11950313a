package oidc_test

import (
	"reflect"
	"testing"

	"cyphers.example/scout/adapters/oidc"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/issuer"
)

func FuzzOnlyTheIssuersClaimsVerify(f *testing.F) {
	provider, verifier := issuer.Start(f), new(oidc.Verifier)
	rule := join.OIDC{Issuer: "https://a.test", JWKS: provider.JWKS()}
	payload := provider.Payload("a", issuer.Claims{"iss": rule.Issuer})
	signed := issuer.Sign(provider.Key(), payload)
	f.Add(string(signed), rule.JWKS)
	f.Add("eyJhbGciOiJub25lIn0.e30.", `{"keys":[{"kty":"RSA","n":"AQ","e":"AQ"},{"kty":"OKP","crv":"Ed25519","x":"AA"},null]}`)
	f.Fuzz(func(t *testing.T, token, jwks string) {
		claims, err := verifier.Verify(t.Context(), rule, join.Token(token))
		if err == nil && !reflect.DeepEqual(claims, rig.Must(join.ParseClaims(payload))) || err != nil && fault.CodeOf(err) != fault.JoinRefused {
			t.Errorf("the token gave %+v, %v", claims, err)
		}
		if verifier.CheckJWKS(jwks) == nil {
			if _, err := verifier.Verify(t.Context(), join.OIDC{Issuer: rule.Issuer, JWKS: jwks}, signed); err != nil && fault.CodeOf(err) != fault.JoinRefused {
				t.Errorf("the keys gave %v", err)
			}
		}
	})
}
