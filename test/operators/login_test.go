package operators

import (
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
)

// wantRole logs in on both ports, which must agree. No role means a denial.
func (h *remoteHub) wantRole(role string, from net.IP, user, password string) {
	h.t.Helper()
	status, body := h.whoAmI(from, user, password, nil)
	_, err := h.subscriber(from, user, password)
	denied := status == http.StatusUnauthorized && errors.Is(err, nats.ErrAuthorization)
	admitted := status == http.StatusOK && strings.Contains(body, `"`+role+`"`) && err == nil
	if role == "" && !denied || role != "" && !admitted {
		h.t.Errorf("%s from %s: want the role %q; the admin API says %d %s, and NATS %v", user, from, role, status, body, err)
	}
}

func (h *remoteHub) nodePassword() string {
	var access struct{ Password string }
	if err := json.Unmarshal(rig.Must(os.ReadFile(filepath.Join(h.Dir, "admin.json"))), &access); err != nil || access.Password == "" {
		h.t.Fatal("admin.json holds no password:", err)
	}
	return access.Password
}

func TestTheBuiltinPairWorksOnlyFromLoopback(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.wantRole("viewer", loopback(), "scout", "scout")
	h.wantRole("", loopback(), "scout", "other")

	// NATS cannot tell the client what to do, so the Hub's log does.
	if _, err := h.subscriber(remoteIP(t), "scout", "scout"); !errors.Is(err, nats.ErrAuthorization) {
		t.Errorf("NATS from another address: %v", err)
	}
	rig.Eventually(t, "the advice in the log", func() bool { return strings.Contains(h.Log(), "scout-hub user add") })
	h.as(via(t, remoteIP(t), h.AdminAddr), "scout", "scout", "agent", "list").Fails(fault.Denied, "only from loopback", "scout-hub user add")
	h.as(h.AdminAddr, "scout", "scout", "agent", "list").OK()
	h.as(h.AdminAddr, "scout", "scout", "token", "create").Fails(fault.Denied, "viewer")
	rig.Eventually(t, "the refusal in the audit log", func() bool {
		return slices.ContainsFunc(h.Events("--action", "login.refuse"), func(e audit.Event) bool { return e.Addr.String() == remoteIP(t).String() })
	})
}

func TestForwardingHeadersCountForNothing(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	claim := func(addr net.IP) http.Header {
		return http.Header{"Forwarded": {"for=" + addr.String()}, "X-Forwarded-For": {addr.String()}, "X-Real-Ip": {addr.String()}}
	}
	if status, body := h.whoAmI(remoteIP(t), "scout", "scout", claim(loopback())); status != http.StatusUnauthorized {
		t.Errorf("from another address, claiming loopback: %d %s", status, body)
	}
	if status, body := h.whoAmI(loopback(), "scout", "scout", claim(remoteIP(t))); status != http.StatusOK {
		t.Errorf("from loopback, claiming another address: %d %s", status, body)
	}
}

func TestAStoredScoutReplacesTheBuiltinPair(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	builtin := rig.Must(h.subscriber(loopback(), "scout", "scout"))
	h.addUser("scout", "enroller")
	for _, from := range []net.IP{loopback(), remoteIP(t)} {
		h.wantRole("", from, "scout", "scout")
		h.wantRole("enroller", from, "scout", password)
	}
	rig.Eventually(t, "the built-in login to be cut off", builtin.IsClosed)
}

func TestTheHubWarnsOfTheBuiltinPairUntilItIsTurnedOff(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	rig.Eventually(t, "the warning", func() bool { return strings.Contains(h.Log(), "builtin_user") })
	h.Stop().OK()
	h.Serve("--config", fileHolding(t, []byte("builtin_user = false\n")))
	h.wantRole("", loopback(), "scout", "scout")
	if log := h.Stop().OK().Stderr; strings.Contains(log, "code=builtin_user") {
		t.Errorf("it still warns:\n%s", log)
	}
}

func TestOnlyTheNodeHasANameThatStartsWithAt(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	for _, name := range []string{"@node", "@alice"} {
		h.Do("user", "add", name, "--password-file", fileHolding(t, []byte(password))).Fails(fault.Usage, "@")
	}
	for _, from := range []net.IP{loopback(), remoteIP(t)} {
		h.wantRole("admin", from, "@node", h.nodePassword())
		h.wantRole("", from, "@node", password)
		h.wantRole("", from, "@alice", h.nodePassword())
	}
}

func TestAGuesserLearnsNoNamesAndHoldsUpNobodyElse(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.addUser("alice", "admin")
	far := via(t, remoteIP(t), h.AdminAddr)
	wrong, unknown := h.as(far, "alice", "guess", "agent", "list").Fails(fault.Denied), h.as(far, "bob", "guess", "agent", "list").Fails(fault.Denied)
	if wrong.Stderr != unknown.Stderr {
		t.Errorf("a wrong password reads\n%s\nand an unknown name\n%s", wrong.Stderr, unknown.Stderr)
	}
	guesser := net.IPv4(127, 0, 0, 2)
	rig.Eventually(t, "the guesser to be throttled", func() bool {
		status, _ := h.whoAmI(guesser, "alice", "guess", nil)
		return status == http.StatusTooManyRequests
	})
	h.wantRole("admin", remoteIP(t), "alice", password)
}
