package operators

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func TestConcurrentEditsToUsersAndSettingsAllLast(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.addUser("leaver", "viewer")
	want := map[string]string{"cert_lifetime": "20d", "token_ttl": "15m", "heartbeat_interval": "7s", "expiry_grace": "3d", "audit_retention": "90d",
		"jwt_lifetime": "7m", "session_ttl": "9h", "max_certificates": "500"}
	edits, passwordFile := []*programs.Process{h.Command("user", "remove", "leaver").Start(t)}, fileHolding(t, []byte(password))
	for name, value := range want {
		edits = append(edits, h.Command("settings", "set", name, value).Start(t), h.Command("user", "add", name, "--password-file", passwordFile).Start(t))
	}
	for _, edit := range edits {
		edit.Wait().OK()
	}
	h.Kill()
	h.Serve()

	if got := programs.JSON[map[string]string](h.Do("settings", "show", "--json")); !maps.Equal(got, want) {
		t.Errorf("the settings are %v", got)
	}
	if users := programs.JSON[[]struct{ Name string }](h.Do("user", "list", "--json")); len(users) != len(want) {
		t.Errorf("the users are %v", users)
	}
	for name := range want {
		h.wantRole("viewer", remoteIP(t), name, password)
	}
}

func TestSettingsApplyWithoutARestart(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	host := h.Enroll()
	h.Do("settings", "set", "cert_lifetime=3d", "token_ttl=5d", "heartbeat_interval=1s").OK()

	if left := time.Until(h.Invite().ExpiresAt); left.Round(time.Hour) != 5*24*time.Hour {
		t.Errorf("a token lives %s", left)
	}
	host.Do("rotate").OK()
	if cert := rig.Must(pki.ParseCertificates(rig.Must(os.ReadFile(host.File("agent.crt")))))[0]; cert.NotAfter.Sub(cert.NotBefore) != 3*24*time.Hour {
		t.Errorf("a certificate lives from %s to %s", cert.NotBefore, cert.NotAfter)
	}
	heartbeats := rig.Must(rig.Must(h.subscriber(loopback(), "scout", "scout")).SubscribeSync("scout.*.heartbeat"))
	host.Run()
	rig.Eventually(t, "more heartbeats than one each 30 s can give in this wait", func() bool {
		count, _, _ := heartbeats.Pending()
		return count > int(rig.Timeout/(30*time.Second))+2
	})
}

func TestRaisingTheExpiryGraceReadmitsAHostWithoutARestart(t *testing.T) {
	t.Parallel()
	h := startHub(t, "--cert-lifetime", "10s")
	host := h.Enroll()
	h.Do("settings", "set", "expiry_grace=0", "cert_lifetime=1d").OK()
	rig.Eventually(t, "the certificate to expire", func() bool { return time.Now().After(h.Agents()[0].NotAfter.Add(time.Second)) })
	host.Do("rotate").Fails(fault.Denied)
	h.Do("settings", "set", "expiry_grace=1d").OK()
	host.Do("rotate").OK()
}

func TestNoOutputOrLogHoldsAHashOrASecret(t *testing.T) {
	t.Parallel()
	const salt, mistyped = "c29tZXNhbHQ", "tr0ub4dor"
	h := startHub(t, "--log-level", "debug", "--config", fileHolding(t, fmt.Appendf(nil,
		"[[users]]\nname = 'bob'\npassword_hash = '$argon2id$v=19$m=256,t=2,p=2$%s$bQk8UB/VmZZF4Oo79iDXuL5/0ttZwg2f/5U52iv1cDc'\n", salt)))
	invitation, passwordFile := h.Invite(), fileHolding(t, []byte(password))
	results := []programs.Result{
		programs.NewScout(t).Enroll(invitation, "--log-level", "debug").OK(),
		programs.NewScout(t).Enroll(invitation).Fails(fault.Denied),
		h.Do("user", "add", "alice", "--role", "admin", "--password-file", passwordFile, "--json").OK(),
		h.Do("user", "add", "alice", "--password-file", passwordFile).Fails(fault.Usage),
		h.Do("user", "passwd", "bob", "--password-file", passwordFile, "--json").OK(),
		h.as(h.AdminAddr, "alice", mistyped, "user", "list").Fails(fault.Denied),
		h.as(h.AdminAddr, password, "alice", "user", "list").Fails(fault.Denied),
		h.as("alice:"+password+"@"+h.AdminAddr, "alice", password, "user", "list").Fails(fault.Usage),
	}
	h.wantRole("", loopback(), "alice", mistyped)
	h.wantRole("", loopback(), password, "alice")
	h.wantRole("admin", loopback(), "@node", h.nodePassword())
	rig.Eventually(t, "the refusals in the audit log", func() bool { return len(h.Events("--action", "login.refuse")) >= 2 })
	for _, command := range []string{"user list", "settings show", "token list", "agent list", "audit"} {
		results = append(results, h.Do(strings.Fields(command)...).OK(), h.as(h.AdminAddr, "alice", password, strings.Fields(command+" --json")...).OK())
	}
	results = append(results, h.Do("user", "remove", "bob", "--json").OK(), h.Stop().OK())

	nodeSecret := strings.TrimSpace(string(rig.Must(os.ReadFile(filepath.Join(h.Dir, "node.secret")))))
	for _, result := range results {
		for _, secret := range []string{password, mistyped, "argon2id$", salt, invitation.Token, h.nodePassword(), nodeSecret, "PRIVATE KEY"} {
			if said := result.Stdout + result.Stderr; strings.Contains(said, secret) {
				t.Errorf("%q is in:\n%s", secret, said)
			}
		}
	}
}
