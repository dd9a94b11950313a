package server

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
)

// wanted states what the roles mean, without looking at what a route declares.
func wanted(role account.Role, route wire.Endpoint) bool {
	switch role {
	case account.Enroller:
		return slices.Contains([]string{"GET /v1/whoami", "GET /v1/directions", "GET /v1/tokens", "POST /v1/tokens", "POST /v1/tokens/revoke"}, route.String())
	case account.Viewer:
		return route.Method == http.MethodGet && !slices.Contains([]string{"/v1/users", "/v1/backup", "/v1/join", "/v1/join/show", "/v1/join/bars"}, route.Path)
	}
	return true
}

func TestEveryRouteAdmitsOnlyItsRoles(t *testing.T) {
	hub := newTestHub(t)
	source := 0
	for name, route := range hub.routes().routes {
		// Input is read after the checks, so an admitted request ends there, with nothing done.
		status := func(user, password string) int {
			source++
			return hub.answer(route.Method, route.Path+"?no_such_parameter=1", user, password, "{}", func(r *http.Request) {
				r.RemoteAddr = fmt.Sprintf("[2001:db8:%x::1]:50000", source)
			}).Code
		}
		for _, role := range roles {
			want := http.StatusForbidden
			if wanted(role, route.Endpoint) {
				want = http.StatusBadRequest
			}
			if got := status(string(role), password); got != want {
				t.Errorf("%s as %s: %d, want %d", name, role, got, want)
			}
		}
		if none, wrong := status("", ""), status("admin", "wrong"); none != http.StatusUnauthorized || wrong != http.StatusUnauthorized {
			t.Errorf("%s: %d with no login, %d with a wrong password", name, none, wrong)
		}
	}
	if source == 0 {
		t.Fatal("the table is empty")
	}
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
