package succession

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffetls/tlsconfig"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// service is a server and a client on one host. It has go-spiffe do all that concerns its identity.
type service struct {
	client *workloadapi.Client
	certs  *workloadapi.X509Source
	tokens *workloadapi.JWTSource
	addr   string
}

func socketOf(host *programs.Scout) string { return host.Dir + ".sock" }

func runWithSocket(host *programs.Scout) *programs.Scout {
	host.Env = append(host.Env, "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null/no-bus")
	return host.Run("--workload-socket", socketOf(host))
}

// startService answers a caller that has a certificate, and a token for the audience that the path names.
func startService(t *testing.T, host *programs.Scout) *service {
	rig.Eventually(t, "the host to serve its workload", func() bool {
		return host.Do("workload", "files", host.Dir+"-files", "--workload-socket", socketOf(host)).Exit == 0
	})
	ctx, cancel := context.WithTimeout(t.Context(), rig.Timeout)
	defer cancel()
	s := &service{client: rig.Must(workloadapi.New(ctx, workloadapi.WithAddr("unix://"+socketOf(host))))}
	s.certs = rig.Must(workloadapi.NewX509Source(ctx, workloadapi.WithClient(s.client)))
	s.tokens = rig.Must(workloadapi.NewJWTSource(ctx, workloadapi.WithClient(s.client)))
	listener := rig.Must(net.Listen("tcp", "127.0.0.1:0"))
	s.addr = listener.Addr().String()
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, err := jwtsvid.ParseAndValidate(r.Header.Get("Token"), s.tokens, []string{r.URL.Path}); err != nil {
			http.Error(w, err.Error(), http.StatusUnauthorized)
		}
	})}
	go func() {
		_ = server.Serve(tls.NewListener(listener, tlsconfig.MTLSServerConfig(s.certs, s.certs, s.authorizer())))
	}()
	t.Cleanup(func() {
		for _, open := range []io.Closer{server, s.certs, s.tokens, s.client} {
			_ = open.Close()
		}
	})
	return s
}

func (s *service) authorizer() tlsconfig.Authorizer {
	return tlsconfig.AuthorizeID(rig.Must(s.certs.GetX509SVID()).ID)
}

// call makes a new handshake.
func (s *service) call(ctx context.Context, to *service, audience string) error {
	ctx, cancel := context.WithTimeout(ctx, rig.Timeout)
	defer cancel()
	token, err := s.tokens.FetchJWTSVID(ctx, jwtsvid.Params{Audience: audience})
	if err != nil {
		return err
	}
	request := rig.Must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+to.addr+audience, nil))
	request.Header.Set("Token", token.Marshal())
	transport := &http.Transport{TLSClientConfig: tlsconfig.MTLSClientConfig(s.certs, s.certs, s.authorizer()), DisableKeepAlives: true}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, body)
	}
	return nil
}

// trusted returns the workload CAs and the ids of the token keys.
func (s *service) trusted() (cas []*x509.Certificate, tokenKeys []string) {
	domain := rig.Must(s.certs.GetX509SVID()).ID.TrustDomain()
	for id := range rig.Must(s.tokens.GetJWTBundleForTrustDomain(domain)).JWTAuthorities() {
		tokenKeys = append(tokenKeys, id)
	}
	return rig.Must(s.certs.GetX509BundleForTrustDomain(domain)).X509Authorities(), tokenKeys
}

// keepCalling has two services call each other until stop. Every fifth call needs a new token from the Hub.
func keepCalling(t *testing.T, a, b *service) (awaitMore, stop func()) {
	var calls atomic.Int64
	var callers sync.WaitGroup
	done := make(chan struct{})
	for from, to := range map[*service]*service{a: b, b: a} {
		callers.Go(func() {
			for n := 0; ; n++ {
				audience := "/cached"
				if n%5 == 0 {
					audience = fmt.Sprint("/", n)
				}
				if err := from.call(context.Background(), to, audience); err != nil {
					t.Errorf("a call failed at %s: %v", time.Now().Format(time.StampMilli), err)
				}
				calls.Add(1)
				select {
				case <-done:
					return
				case <-time.After(100 * time.Millisecond):
				}
			}
		})
	}
	stop = sync.OnceFunc(func() {
		close(done)
		callers.Wait()
		t.Logf("%d calls", calls.Load())
	})
	t.Cleanup(stop)
	return func() {
		wanted := calls.Load() + 20
		rig.Eventually(t, "more calls", func() bool { return calls.Load() >= wanted })
	}, stop
}

func TestNoCallBetweenServicesFailsWhileEveryKeyIsReplacedAndTheAbsentCatchesUp(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	hub.Do("settings", "set", "jwt_lifetime", "20s").OK()
	hub.Do("workload", "add", "shop", "--all-hosts", "--any-caller", "--life", "30s").OK()
	invitation := hub.Invite("--uses", "3")
	first, second, absent := enrolled(t, invitation, "first"), enrolled(t, invitation, "second"), enrolled(t, invitation, "absent")
	a, b := startService(t, runWithSocket(first)), startService(t, runWithSocket(second))
	rig.OK(t, startService(t, runWithSocket(absent)).call(t.Context(), a, "/before"))
	hub.AwaitConnected(first.Status().AgentID, true)
	hub.AwaitConnected(second.Status().AgentID, true)
	absent.Stop().OK()
	oldCAs, oldTokenKeys := a.trusted()
	awaitMore, stop := keepCalling(t, a, b)
	awaitMore()

	// The operator forces nothing, and repeats a step for as long as the Hub refuses it.
	insist := func(args ...string) {
		rig.Eventually(t, fmt.Sprint(args), func() bool {
			result := hub.Do(args...)
			if result.Exit != 0 {
				result.Fails(fault.Usage)
				awaitMore()
			}
			return result.Exit == 0
		})
	}
	purposes := []string{"workload-ca", "jwt"}
	for _, purpose := range purposes {
		hub.Do("key", "prepare", purpose).OK()
		backUp(hub)
		insist("key", "switch", purpose)
	}
	switchCA(hub)
	next := switchTo(hub, "signer")
	awaitMoved(t, first, next)
	awaitMoved(t, second, next)
	for _, purpose := range purposes {
		insist("key", "retire", purpose)
	}
	awaitNewKeysOnly := func(s *service) {
		rig.Eventually(t, "a service to trust only the new keys", func() bool {
			cas, tokenKeys := s.trusted()
			return len(cas) == 1 && !cas[0].Equal(oldCAs[0]) && len(tokenKeys) == 1 && !slices.Equal(tokenKeys, oldTokenKeys)
		})
	}
	awaitNewKeysOnly(a)
	awaitNewKeysOnly(b)
	awaitMore()

	awaitMoved(t, runWithSocket(absent), next)
	late := startService(t, absent)
	awaitNewKeysOnly(late)
	rig.OK(t, late.call(t.Context(), a, "/after"))
	rig.OK(t, b.call(t.Context(), late, "/after"))
	awaitVacated(t, hub)
	hub.Do("ca", "retire").OK()
	awaitMore()
	stop()
}
