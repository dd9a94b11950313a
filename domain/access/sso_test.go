package access

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/join"
)

var (
	nonce = NonceParts{Secret: "s"}.Nonce()
	now   = time.Unix(1_800_000_000, 0)
	sso   = SSO{
		Provider: Provider{Issuer: "https://id.example", ClientID: "scout"}, GroupsClaim: DefaultGroupsClaim,
		Roles: []GroupRole{{account.Viewer, "staff"}, {account.Enroller, "web"}, {account.Admin, "pki"}},
	}
)

type claims = map[string]any

func payload(changes claims) []byte {
	all := claims{"iss": sso.Issuer, "aud": "scout", "sub": "1", "iat": now.Unix(), "exp": now.Unix() + 3600, "groups": []string{"staff"}}
	maps.Copy(all, changes)
	encoded, _ := json.Marshal(all)
	return encoded
}

func TestWhichIDTokensLogIn(t *testing.T) {
	for _, c := range []struct {
		changes      claims
		secret, want string
	}{
		{nil, "", "viewer"},
		{claims{"groups": "web"}, "", "enroller"},
		{claims{"groups": []string{"web", "staff"}}, "", "viewer"},
		{claims{"groups": []string{"staff", "pki"}}, "", "admin"},
		{claims{"groups": nil, "Groups": []string{"pki"}}, "", "none of the groups"},
		{claims{"aud": []string{"scout", "wiki"}, "azp": "scout"}, "", "viewer"},
		{claims{"aud": []string{"scout", "wiki"}}, "", "another client"},
		{claims{"azp": "wiki"}, "", "another client"},
		{claims{"aud": "wiki", "azp": "scout"}, "", "another client"},
		{claims{"iss": "https://id.example/"}, "", "another issuer"},
		{claims{"exp": now.Unix()}, "", "expired"},
		{claims{"iat": now.Unix() - 601}, "", "last 10 minutes"},
		{claims{"iat": now.Unix() + 61}, "", "last 10 minutes"},
		{claims{"iat": nil}, "", "last 10 minutes"},
		{claims{"nonce": nonce}, "s", "viewer"},
		{claims{"nonce": nonce}, "", "nonce"},
		{claims{"nonce": nonce}, nonce, "nonce"},
		{nil, "s", "nonce"},
		{claims{"sub": ""}, "", "subject"},
		{claims{"sub": "a\nb"}, "", "subject"},
	} {
		parsed, _ := join.ParseClaims(payload(c.changes))
		person, err := sso.Admit(parsed, NonceParts{Secret: c.secret}, now)
		if err == nil && string(person.Role) != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v with the secret %q: %+v, %v; want %s", c.changes, c.secret, person, err, c.want)
		}
	}
}

func FuzzAdmit(f *testing.F) {
	f.Add(payload(nil), "")
	f.Add(payload(claims{"nonce": nonce, "aud": []string{"scout"}, "email": "a@example.org"}), "s")
	f.Fuzz(func(t *testing.T, payload []byte, secret string) {
		parsed, _ := join.ParseClaims(payload)
		if person, err := sso.Admit(parsed, NonceParts{Secret: secret}, now); err == nil && (person.Subject == "" || !sso.Gives(person.Role) || now.Sub(person.IssuedAt) > MaxTokenAge) {
			t.Errorf("admitted %+v", person)
		}
	})
}
