package workloads

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffetls/tlsconfig"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// followGo runs the page's two programs. The test is a shop too, which keeps its sources open until all that they began with has expired.
func followGo(r *reader) {
	t, ctx := r.t, r.t.Context()
	dir, addr := rig.ShortTempDir(t), rig.FreeAddr(t)
	rig.OK(t, os.Chmod(dir, 0o755))
	for i, name := range []string{"/server", "/client"} {
		source := write(dir+name+".go", r.block("go", i+1, "web-01.example.org:8443", addr, ":8443", addr))
		programs.Command{Args: []string{"go", "build", "-ldflags=-s -w", "-o", dir + name, source}, Dir: programs.Root(t)}.Run(t).OK()
	}
	r.words["--unix-user api"], r.words["--unix-user shop"] = "--unix-user "+serverUser.String(), fmt.Sprint("--unix-user ", os.Getuid())
	r.addRules(shortLife)
	addRule(r.hub, "till --segment app --unix-user "+stranger.String())
	r.hub.Do("settings", "set", "jwt_lifetime=12s").OK()
	web, app := join(t, r.hub, "web-01", "web").await("api"), join(t, r.hub, "app-01", "app").await("shop", "till")
	serve(t, serverUser.command(t, web.endpoint()[0], dir+"/server"), addr)

	client := app.spiffe()
	certificates := rig.Must(workloadapi.NewX509Source(ctx, workloadapi.WithClient(client)))
	defer certificates.Close()
	tokens := rig.Must(workloadapi.NewJWTSource(ctx, workloadapi.WithClient(client)))
	defer tokens.Close()
	caller := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: tlsconfig.MTLSClientConfig(certificates, certificates, tlsconfig.AuthorizeID(idOf("api"))),
	}}
	var allExpired time.Time
	for range paced(t) {
		began := time.Now()
		response, err := caller.Get("https://" + addr)
		rig.OK(t, err)
		greeting := string(rig.Must(io.ReadAll(response.Body)))
		response.Body.Close()

		svid, token := rig.Must(client.FetchX509SVID(ctx)), rig.Must(tokens.FetchJWTSVID(ctx, jwtsvid.Params{Audience: "api"}))
		verified, _, err := x509svid.Verify(svid.Certificates, rig.Must(client.FetchX509Bundles(ctx)))
		rig.OK(t, err)
		for how, id := range map[string]fmt.Stringer{
			"x509svid.Verify":      verified,
			"the watched keys":     rig.Must(jwtsvid.ParseAndValidate(token.Marshal(), tokens, []string{"api"})).ID,
			"the fetched keys":     rig.Must(jwtsvid.ParseAndValidate(token.Marshal(), rig.Must(client.FetchJWTBundles(ctx)), []string{"api"})).ID,
			"the socket's verdict": rig.Must(client.ValidateJWTSVID(ctx, token.Marshal(), "api")).ID,
		} {
			if id != idOf("shop") || greeting != "hello, "+id.String() || !token.Expiry.After(began) {
				t.Fatalf("by %s the client is %s until %s, and the server says %q", how, id, token.Expiry, greeting)
			}
		}
		if allExpired.IsZero() {
			allExpired = time.Now().Add(max(time.Until(svid.Certificates[0].NotAfter), time.Until(response.TLS.PeerCertificates[0].NotAfter), time.Until(token.Expiry)))
		}
		if began.After(allExpired) {
			break
		}
	}
	if got := app.do(programs.Command{Args: []string{dir + "/client"}}).OK().Stdout; got != "200 OK\n" {
		t.Errorf("the page's client prints %q", got)
	}
	if got := app.do(stranger.command(t, dir+"/client")); got.Exit == 0 || !strings.Contains(got.Stderr, addr) {
		t.Errorf("another workload: exit %d: %s%s", got.Exit, got.Stdout, got.Stderr)
	}
}
