package workloads

import (
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"

	"github.com/coreos/go-oidc/v3/oidc"

	"cyphers.example/scout/test/rig"
)

var cloudRow = regexp.MustCompile("(?m)^\\| ([A-Z][A-Za-z ]+) \\| `([a-z][^`]+)` \\|")

// followCloud has go-oidc play each cloud, whose own commands are only read.
func followCloud(r *reader) {
	t, public := r.t, r.t.TempDir()
	site := httptest.NewTLSServer(http.FileServer(http.Dir(public)))
	defer site.Close()
	r.words["https://id.example.org"], r.words["public/"] = site.URL, public
	r.hub.Do("settings", "set", "jwt_lifetime=16s").OK()
	r.addRules("")
	app := join(t, r.hub, "app-01", "app").await("shop")
	ctx := oidc.ClientContext(t.Context(), site.Client())
	provider := rig.Must(oidc.NewProvider(ctx, site.URL))

	files := map[string]string{}
	for _, row := range cloudRow.FindAllStringSubmatch(r.section(), -1) {
		cloud, audience, home := row[1], row[2], shop.home(t)
		r.page.Exempt(t, cloud)
		_, commands, _ := strings.Cut(r.section(), "### "+cloud+"\n")
		commands, _, _ = strings.Cut(commands, "###")
		if !strings.Contains(commands, audience) || !strings.Contains(commands, idOf("shop").String()) {
			t.Errorf("the commands for %s do not bind the table's audience and the subject", cloud)
		}
		files[audience] = home + "/cloud/token.jwt"
		r.watch(r.shell(app.endpoint(), "/home/shop", home, "AUDIENCE", audience), r.heading, 2, files[audience])
	}
	for audience, file := range files {
		first := read(file)
		rig.Eventually(t, "the next token", func() bool {
			raw := read(file)
			token, err := provider.Verifier(&oidc.Config{ClientID: audience}).Verify(ctx, raw)
			if err != nil || token.Subject != idOf("shop").String() || len(token.Audience) != 1 {
				t.Fatalf("the token for %s is %+v: %v", audience, token, err)
			}
			return raw != first
		})
	}
	if len(files) != 4 {
		t.Errorf("the table has the audiences %v", files)
	}
}
