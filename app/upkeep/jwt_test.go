package upkeep

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/test/rig"
)

func TestTheSettingsOfTokensAreCheckedAndStoredApart(t *testing.T) {
	store, ctx := newStore(t), t.Context()
	s := rig.Must(Open(ctx, Config{Store: store, Now: time.Now}))
	change := func(text string) (settings.Settings, error) {
		var changes Changes
		rig.OK(t, json.Unmarshal([]byte(text), &changes))
		return s.Change(ctx, alice, changes)
	}
	for _, bad := range []string{
		`"jwt_lifetime":"0"`, `"jwt_lifetime":"2d"`, `"jwt_issuer":"id.example.org"`, `"jwt_issuer":"https://a:b@id.example.org"`,
		`"jwt_issuer":"https://id.example.org?"`, `"jwt_issuer":"https://id.example.org","cert_lifetime":"0"`,
	} {
		if got, err := change(`{"token_ttl":"1d",` + bad + `}`); fault.KindOf(err) != fault.Usage || got != settings.Defaults() {
			t.Errorf("%s: %+v, %v", bad, got, err)
		}
	}
	want := rig.Must(change(`{"token_ttl":"1d","jwt-lifetime":"1d","jwt_issuer":"https://id.example.org/a"}`))
	restarted := rig.Must(Open(ctx, Config{Store: store, Now: time.Now, GivenJWT: JWTChanges{Issuer: new("https://other.example.org")}}))
	if restarted.Settings() != want || want.JWTLifetime != day || want.JWTIssuer != "https://id.example.org/a" || len(restarted.Warnings()) != 1 {
		t.Errorf("%+v, then %+v and %v", want, restarted.Settings(), restarted.Warnings())
	}
	if body := string(rig.Must(store.Document(ctx, "settings")).Body); strings.Contains(body, "jwt") {
		t.Errorf("the settings' document is %s", body)
	}
	if got := rig.Must(change(`{"jwt_issuer":""}`)); got.JWTIssuer != "" || got.JWTLifetime != day {
		t.Errorf("%+v", got)
	}
}
