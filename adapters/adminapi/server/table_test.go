package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/auth"
	"cyphers.example/scout/domain/access"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
)

// These state what the roles mean, without looking at what a route declares.
var (
	public   = []string{"GET /v1/login", "POST /v1/sessions/sso"}
	ownLogin = []string{"GET /v1/whoami", "POST /v1/sessions", "POST /v1/sessions/end", "POST /v1/password"}
)

func wanted(role account.Role, route wire.Endpoint) bool {
	switch {
	case role == account.Admin || slices.Contains(slices.Concat(public, ownLogin), route.String()):
		return true
	case role == account.Enroller:
		return slices.Contains([]string{"GET /v1/directions", "GET /v1/tokens", "POST /v1/tokens", "POST /v1/tokens/revoke"}, route.String())
	}
	return route.Method == http.MethodGet && !slices.Contains([]string{"/v1/users", "/v1/sso", "/v1/backup", "/v1/join", "/v1/join/show", "/v1/join/bars"}, route.Path)
}

func (h *testHub) sessionOf(user string) account.SessionToken {
	return rig.Must(h.Auth.StartSession(h.t.Context(), rig.Must(h.Auth.ByPassword(h.t.Context(), user, password, netip.IPv6Loopback())))).Token
}

func bearing(session account.SessionToken) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set("Authorization", "Bearer "+string(session)) }
}

func TestEveryRouteAdmitsOnlyItsRoles(t *testing.T) {
	hub := newTestHub(t)
	limited := auth.NewUser{Name: "limited", Role: string(account.Enroller), Hash: cheapHash, Limits: &access.Limits{MaxUses: 1}}
	rig.Must(hub.Auth.AddUser(t.Context(), audit.Origin{Actor: audit.Hub}, limited))
	users, sessions := map[string]account.Role{"limited": account.Enroller}, map[string]account.SessionToken{}
	for _, role := range roles {
		users[string(role)] = role
	}
	for user := range users {
		sessions[user] = hub.sessionOf(user)
	}
	source := 0
	for name, route := range hub.routes().routes {
		// Input is read after the checks, so an admitted request ends there, with nothing done.
		status := func(user, password string, edits ...func(*http.Request)) int {
			source++
			return hub.answer(route.Method, route.Path+"?no_such_parameter=1", user, password, "{}", append(edits, func(r *http.Request) {
				r.RemoteAddr = fmt.Sprintf("[2001:db8:%x::1]:50000", source)
			})...).Code
		}
		for user, role := range users {
			want := http.StatusForbidden
			if wanted(role, route.Endpoint) {
				want = http.StatusBadRequest
			}
			if byPassword, bySession := status(user, password), status("", "", bearing(sessions[user])); byPassword != want || bySession != want {
				t.Errorf("%s as %s: %d by password and %d by session, want %d", name, user, byPassword, bySession, want)
			}
		}
		want := http.StatusUnauthorized
		if slices.Contains(public, name) {
			want = http.StatusBadRequest
		}
		digest := account.SessionToken(sessions["admin"].Digest())
		if got := []int{status("", ""), status("admin", "wrong"), status("", "", bearing(digest))}; !slices.Equal(got, []int{want, want, want}) {
			t.Errorf("%s: %d with no login, a wrong password and a session's digest, want %d", name, got, want)
		}
	}
	if source == 0 {
		t.Fatal("the table is empty")
	}
}

func TestASessionStartsNoOtherAndAnEndedOneLocksNobodyOut(t *testing.T) {
	hub := newTestHub(t)
	session := bearing(hub.sessionOf("admin"))
	if reply := hub.answer("POST", "/v1/sessions", "", "", "{}", session); reply.Code != http.StatusForbidden {
		t.Errorf("a second session: %d %s", reply.Code, reply.Body)
	}
	hub.answer("POST", "/v1/sessions/end", "", "", "{}", session)
	for range 20 {
		if reply := hub.answer("GET", "/v1/whoami", "", "", "", session); reply.Code != http.StatusUnauthorized {
			t.Fatalf("after the logout: %d %s", reply.Code, reply.Body)
		}
	}
	if reply := hub.answer("POST", "/v1/sessions", "admin", password, "{}"); reply.Code != http.StatusOK {
		t.Errorf("a new login: %d %s", reply.Code, reply.Body)
	}
}

// The second Hub has loaded nothing since its start, as if its watch were stuck.
func TestAHubThatIsBehindGoesByTheDatabase(t *testing.T) {
	hub, ctx := newTestHub(t), t.Context()
	behind := *hub
	behind.Auth = rig.Must(auth.Open(ctx, auth.Config{Store: hub.store, Refusals: hub.refusals, Now: time.Now}))
	by, want := audit.Origin{Actor: audit.Hub}, func(what string, reply *httptest.ResponseRecorder, status int) {
		t.Helper()
		if reply.Code != status {
			t.Errorf("%s: %d %s", what, reply.Code, reply.Body)
		}
	}
	rig.Must(hub.Auth.SetUser(ctx, by, auth.UserChange{Name: "enroller", Limits: access.Limits{MaxUses: 1}}))
	want("a new limit", behind.answer("POST", "/v1/tokens", "enroller", password, "{}"), http.StatusForbidden)
	rig.Must(hub.Auth.RemoveUser(ctx, by, "enroller"))
	want("limits that went with their user", behind.answer("POST", "/v1/tokens", "enroller", password, "{}"), http.StatusUnauthorized)
	rig.Must(hub.Auth.AddUser(ctx, by, auth.NewUser{Name: "new", Hash: cheapHash}))
	want("a new user's session", behind.answer("GET", "/v1/whoami", "", "", "", bearing(hub.sessionOf("new"))), http.StatusOK)
}

func TestTheManualListsEveryRouteWithItsRoles(t *testing.T) {
	manual := string(rig.Must(os.ReadFile("../../../docs/admin-api.md")))
	listed := map[string]string{}
	for _, row := range regexp.MustCompile("(?m)^\\| `((?:GET|POST) /[^`]*)` \\| ([^|]*) \\|").FindAllStringSubmatch(manual, -1) {
		listed[row[1]] = row[2]
	}
	for name, route := range (Services{}).routes().routes {
		var allowed []string
		for _, role := range roles {
			if role == account.Admin || slices.Contains(route.Roles, role) {
				allowed = append(allowed, string(role))
			}
		}
		if slices.Contains(public, name) {
			allowed = []string{"anyone"}
		}
		if want := strings.Join(allowed, ", "); listed[name] != want {
			t.Errorf("docs/admin-api.md needs the row: | `%s` | %s | INPUT | REPLY |", name, want)
		}
		delete(listed, name)
	}
	for name := range listed {
		t.Errorf("docs/admin-api.md lists %s, which is no route", name)
	}
}

func TestOnlyTheConnectionsOwnAddressCounts(t *testing.T) {
	hub := newTestHub(t)
	claim := func(source, claimed string) func(*http.Request) {
		return func(r *http.Request) {
			r.RemoteAddr, r.Host = source, claimed
			r.Header.Set("Forwarded", "for="+claimed)
			r.Header.Set("X-Forwarded-For", claimed)
			r.Header.Set("X-Real-Ip", claimed)
		}
	}
	denied := hub.answer("GET", "/v1/settings", "scout", "scout", "", claim(remoteAddr, "127.0.0.1"))
	if denied.Code != http.StatusUnauthorized || !strings.Contains(denied.Body.String(), "user add") || denied.Header().Get("WWW-Authenticate") == "" {
		t.Errorf("from afar: %d %s", denied.Code, denied.Body)
	}
	for _, loopback := range []string{"127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"} {
		if reply := hub.answer("GET", "/v1/settings", "scout", "scout", "", claim(loopback, "192.0.2.9")); reply.Code != http.StatusOK {
			t.Errorf("from %s: %d %s", loopback, reply.Code, reply.Body)
		}
	}
	hub.answer("POST", "/v1/tokens", "admin", password, "{}", claim(remoteAddr, "127.0.0.1"))
	events := rig.Must(client.Collect(t.Context(), hub.client(hub.serve(), "scout", "scout"), wire.ListEvents, wire.EventFilter{Action: "token.create"}))
	if len(events) != 1 || events[0].Addr.String() != "192.0.2.7" || events[0].Actor != "admin" {
		t.Errorf("audited %+v", events)
	}
}

func TestAPageCannotActWithAPasswordThatTheBrowserRemembers(t *testing.T) {
	hub := newTestHub(t)
	for _, header := range [][2]string{
		{"Content-Type", "text/plain"}, {"Content-Type", "application/x-www-form-urlencoded"}, {"Content-Type", ""},
		{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://other.example"},
	} {
		reply := hub.answer("POST", "/v1/tokens", "admin", password, "{}", func(r *http.Request) { r.Header.Set(header[0], header[1]) })
		if reply.Code/100 != 4 {
			t.Errorf("with %s: %d", header, reply.Code)
		}
	}
	if reply := hub.answer("POST", "/v1/tokens", "admin", password, "{}"); reply.Code != http.StatusOK {
		t.Errorf("an ordinary request: %d %s", reply.Code, reply.Body)
	}
}

func TestARoleThatOverstepsIsAudited(t *testing.T) {
	hub := newTestHub(t)
	hub.answer("POST", "/v1/users", "viewer", password, "{}")
	if err := hub.refusals.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
	var events []audit.Event
	for event, err := range hub.store.Events(t.Context(), audit.Filter{Actor: "viewer"}) {
		events = append(events, rig.Must(event, err))
	}
	if len(events) != 1 || !strings.Contains(events[0].Detail, "POST /v1/users") {
		t.Errorf("audited %+v", events)
	}
}

func TestTheHubAnswersUnderThePinThatTheClientNames(t *testing.T) {
	hub := newTestHub(t)
	var named atomic.Value
	addr := hub.listen(func(ctx context.Context, l net.Listener) error {
		return Serve(ctx, l, hub.Services, func(pin pki.Fingerprint) (*tls.Certificate, error) {
			named.Store(pin)
			return hub.authority.Certificate(pin)
		})
	})
	login := rig.Must(client.Call(t.Context(), hub.client(addr, "enroller", password), wire.WhoAmI, wire.None{}))
	if login.Role != account.Enroller || named.Load() != hub.authority.Pins().CA {
		t.Errorf("%+v under %v", login, named.Load())
	}
	old, err := tls.Dial("tcp", addr, &tls.Config{MaxVersion: tls.VersionTLS12, InsecureSkipVerify: true})
	if err == nil {
		old.Close()
		t.Error("TLS 1.2 was accepted")
	}
}

// scattered gives each connection a source of its own, so that the throttle cannot help.
type scattered struct {
	net.Listener
	count atomic.Int64
}

type sourced struct {
	net.Conn
	from net.Addr
}

func (c sourced) RemoteAddr() net.Addr { return c.from }

func (l *scattered) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return sourced{conn, &net.TCPAddr{IP: net.IPv4(198, 51, 100, byte(l.count.Add(1))), Port: 1}}, err
}

func TestAFloodOfBadLoginsLeavesMemoryAndEnrollmentAlone(t *testing.T) {
	hub := newTestHub(t)
	addr := hub.listen(func(ctx context.Context, l net.Listener) error {
		return Serve(ctx, &scattered{Listener: l}, hub.Services, hub.authority.Certificate)
	})
	const flood = 200
	var denied, shed, other atomic.Int64
	for range flood {
		stranger := hub.client(addr, "nobody", "guess")
		go func() {
			switch _, err := client.Call(t.Context(), stranger, wire.WhoAmI, wire.None{}); fault.KindOf(err) {
			case fault.Denied:
				denied.Add(1)
			case fault.Unreachable:
				shed.Add(1)
			default:
				other.Add(1)
			}
		}()
	}
	answered := func() int64 { return denied.Load() + shed.Load() + other.Load() }
	rig.Eventually(t, "the first denial", func() bool { return denied.Load() > 0 })
	hub.enroll("web-01")
	if answered() == flood {
		t.Error("enrollment had to wait for the flood to end")
	}
	rig.Eventually(t, "the end of the flood", func() bool { return answered() == flood })

	var memory runtime.MemStats
	runtime.ReadMemStats(&memory) // Sys never falls, so it is the peak
	t.Logf("%d denied, %d shed, %d MiB at the peak", denied.Load(), shed.Load(), memory.Sys>>20)
	if memory.Sys > 256<<20 || other.Load() > 0 {
		t.Errorf("%d MiB, and %d logins neither denied nor shed", memory.Sys>>20, other.Load())
	}
}
