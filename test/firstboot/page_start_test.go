package firstboot

import (
	"context"
	"crypto/x509"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"cyphers.example/scout/adapters/setupweb"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/browser"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

// slowTunnel leads from the tab's address to a page, and never delivers the reply to the first submission.
// It counts the submissions that it has passed on, and notes when the Hub has answered the first.
type slowTunnel struct {
	submissions atomic.Int32
	answered    atomic.Bool
}

func (s *slowTunnel) open(b tab, pageURL string) {
	page := rig.Must(url.Parse(pageURL))
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: page.Host})
	proxy.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	b.T.Cleanup(serveAt(b.addr, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		own := *proxy
		if r.Method == http.MethodPost && s.submissions.Add(1) == 1 {
			own.ModifyResponse = func(*http.Response) error {
				s.answered.Store(true)
				<-r.Context().Done()
				return r.Context().Err()
			}
		}
		own.ServeHTTP(w, r)
	})))
	b.Do(chromedp.Navigate(strings.Replace(pageURL, page.Host, b.addr, 1)))
}

func aFormThatIsSentTwiceShowsTheResult(t *testing.T, b tab) {
	for name, c := range map[string]struct{ byKey, afterAnswer bool }{
		"a second click while the Hub sets up": {},
		"a second click once the Hub serves":   {afterAnswer: true},
		"a second Enter once the Hub serves":   {byKey: true, afterAnswer: true},
	} {
		t.Run(name, func(t *testing.T) {
			b, hub, tunnel := b.in(t), programs.NewHub(t), new(slowTunnel)
			tunnel.open(b, startSetup(t, hub))
			b.fill(everything())
			press := chromedp.KeyEvent(kb.Enter)
			if c.byKey {
				b.Do(chromedp.Focus("#hosts"))
			} else {
				// The place is found first, since a page that is being left answers no query.
				at := browser.Run(b.Browser, chromedp.Evaluate[struct{ X, Y float64 }](
					`{ const b = document.querySelector(".submit button"); b.scrollIntoView(); b.getBoundingClientRect().toJSON() }`))
				press = chromedp.MouseClickXY(at.X+20, at.Y+20)
			}
			b.Do(press)
			rig.Eventually(t, "the first submission", func() bool { return tunnel.answered.Load() || !c.afterAnswer && tunnel.submissions.Load() > 0 })
			b.Do(press)
			b.await("!document.querySelector('form')")
			b.wantResult(hub)
			if sent := tunnel.submissions.Load(); sent != 2 {
				t.Errorf("the browser sent the form %d times", sent)
			}
		})
	}
}

// The page runs in this process, since the program's own time is minutes.
func thePortClosesAfterTheResultsTime(t *testing.T, b tab) {
	var pageURL string
	const resultTime = 300 * time.Millisecond
	session, err := setupweb.Page{
		Found:      func(context.Context, setup.Choice) (setup.Outcome, error) { return setup.Outcome{}, nil },
		Steps:      func(setup.Outcome) []setupweb.Step { return nil },
		ResultTime: resultTime,
	}.Open(t.Context(), netip.MustParseAddrPort(b.addr), func(url string) error { pageURL = url; return nil })
	rig.OK(t, err)
	defer session.Close(nil)
	b.Do(chromedp.Navigate(pageURL))
	b.fill(fields{"hosts": "127.0.0.1"})
	b.run("window.left = true; document.forms[0].submit()")
	rig.Must(session.Wait())

	started := time.Now()
	session.Started()
	rig.Eventually(t, "the port to close", func() bool {
		conn, err := net.Dial("tcp", b.addr)
		return err != nil || conn.Close() != nil
	})
	if open := time.Since(started); open < resultTime {
		t.Errorf("it closed after %s", open)
	}
	b.await("!window.left")
	b.move("location.reload()")
	b.wantText("body", "ERR_CONNECTION_REFUSED")
}

func everyTakenPortIsRefused(t *testing.T, b tab) {
	t.Run("by other programs", func(t *testing.T) {
		b, hub, metrics := b.in(t), programs.NewHub(t), rig.FreeAddr(t)
		taken := map[string]string{
			"enrollment": hub.EnrollAddr, "NATS": hub.NATSAddr, "CRLs and OCSP": hub.PKIAddr, "the admin API": hub.AdminAddr, "metrics": metrics,
		}
		var others []net.Listener
		var refusals []string
		for purpose, addr := range taken {
			other := rig.Must(net.Listen("tcp", addr))
			defer other.Close()
			others, refusals = append(others, other), append(refusals, purpose+", "+addr+", is in use")
		}
		b.start(hub, "--metrics-addr", metrics)
		b.wantText("#problems", refusals...)
		before := filesOf(t, hub)
		b.send(http.StatusBadRequest, everything())
		b.wantText("#problems", refusals...)
		b.Look("ports")
		wantNoDeployment(t, hub, before)

		for _, other := range others {
			other.Close()
		}
		b.send(http.StatusOK, nil)
		b.logIn("https://" + hub.AdminAddr)
	})
	t.Run("by the Hub itself", func(t *testing.T) {
		b, hub := b.in(t), programs.NewHub(t)
		hub.PKIAddr = b.addr
		b.start(hub, "--cluster-addr", hub.NATSAddr, "--metrics-addr", "127.0.0.1:0", "--admin-addr", "127.0.0.1")
		b.send(http.StatusBadRequest, fields{"hosts": "127.0.0.1"})
		b.wantText("#problems", "the cluster, "+hub.NATSAddr+", is also the one for NATS", "is also the one for this page", "the admin API cannot be opened")
		b.wantErrors(fields{"cluster_secret": "needs the cluster secret"})
	})
}

func aHubThatDoesNotStartSaysSo(t *testing.T, b tab) {
	hub := programs.NewHub(t)
	b.start(hub, "--admin-cert", filepath.Join(t.TempDir(), "missing.pem"))
	b.send(http.StatusInternalServerError, everything())
	hub.Wait().Fails(fault.Usage, "missing.pem")
	b.Look("not-started")
	b.wantText("h1", "did not start")
	b.wantText("#start-problem", "missing.pem")
	b.wantText("#ca-fingerprint", pinsOf(hub).CA)
	asAlice(t, hub.Serve(), pinsOf(hub).CA, "user", "list").OK()
}

// The admin API has a certificate of its own here, which the login line must pin.
func theResultWarnsOfAShortOrRootlessChain(t *testing.T, b tab) {
	root, end := forge.Root(t, "Acme Root"), time.Now().AddDate(0, 0, 20).UTC()
	issuing := root.Issue(t, caTemplate(func(c *x509.Certificate) { c.NotBefore, c.NotAfter = time.Now().Add(-24*time.Hour), end }))
	admin := root.Leaf(t, "https://admin.example", x509.ExtKeyUsageServerAuth)
	hub := programs.NewHub(t)
	b.start(hub, "--admin-cert", withKey(t, admin))

	form := everything()
	form["hosts"], form["ca_cert"] = "", withKey(t, issuing)
	b.send(http.StatusBadRequest, form)
	b.wantErrors(fields{"hosts": "needs a host name"})
	b.wantText("#ca_cert-warning", "no root", "Acme Root")

	b.send(http.StatusOK, fields{"hosts": "127.0.0.1"})
	b.Look("warnings")
	b.wantText("#warnings", "ends soon, on "+end.Format("2 January 2006"), "no root", "Acme Root")
	b.wantText("#summary", "Fleet CA", "from your PKI", "alice", "Saved")
	b.wantText(".lead", "10 more minutes")
	b.logIn("https://" + hub.AdminAddr)
}

// withKey writes a certificate and its key into one file.
func withKey(t *testing.T, holder forge.Holder) string {
	return fileHolding(t, "both.pem", append(pki.EncodeCertificates(holder.Cert), rig.Must(pki.EncodePrivateKey(holder.Key))...))
}
