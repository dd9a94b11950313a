package server

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/upkeep"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
)

func TestAnEnrollerHasNothingToDoWithRecoveryTokens(t *testing.T) {
	hub, ctx := newTestHub(t), t.Context()
	addr, agent := hub.serve(), hub.enroll("web-01")
	admin, enroller := hub.client(addr, "admin", password), hub.client(addr, "enroller", password)
	recovery := rig.Must(client.Call(ctx, admin, wire.RecoveryToken, wire.RecoveryRequest{Agent: "web-01"}))
	if recovery.Recovers != agent {
		t.Fatalf("it recovers %q", recovery.Recovers)
	}
	for _, field := range []string{"agent", "recover"} {
		if reply := hub.answer("POST", "/v1/tokens", "enroller", password, fmt.Sprintf(`{%q: %q}`, field, agent)); reply.Code != http.StatusBadRequest {
			t.Errorf("an order with %s: %d %s", field, reply.Code, reply.Body)
		}
	}
	own := rig.Must(client.Call(ctx, enroller, wire.CreateToken, enrollment.TokenRequest{}))
	if seen := fmt.Sprint(rig.Must(client.Collect(ctx, enroller, wire.ListTokens, wire.None{}))); strings.Contains(seen, string(recovery.ID)) || !strings.Contains(seen, string(own.ID)) {
		t.Errorf("it sees %s", seen)
	}
	if _, err := client.Call(ctx, enroller, wire.RevokeToken, wire.TokenID{ID: recovery.ID}); fault.CodeOf(err) != fault.NotFound {
		t.Errorf("it revokes a recovery token: %v", err)
	}
	revoked := func(invitation enrollment.CreatedToken) bool {
		return rig.Must(hub.store.Token(ctx, invitation.Token.Digest())).Revoked
	}
	rig.Must(client.Call(ctx, enroller, wire.RevokeToken, wire.TokenID{ID: own.ID}))
	if revoked(recovery) || !revoked(own) {
		t.Error("the wrong token is revoked")
	}
	if rig.Must(client.Call(ctx, admin, wire.RevokeToken, wire.TokenID{ID: recovery.ID})); !revoked(recovery) {
		t.Error("an admin cannot revoke a recovery token")
	}
}

func TestASettingAppliesToTheNextToken(t *testing.T) {
	hub := newTestHub(t)
	admin := hub.client(hub.serve(), "admin", password)
	rig.Must(client.Call(t.Context(), admin, wire.ChangeSettings, upkeep.Changes{Times: upkeep.Values{"token_ttl": span.Span(time.Minute)}}))
	token := rig.Must(client.Call(t.Context(), admin, wire.CreateToken, enrollment.TokenRequest{}))
	if life := token.ExpiresAt.Sub(token.CreatedAt); life != time.Minute {
		t.Errorf("it lives %s", life)
	}
}

func TestTheAuditLogFindsAnAgentByNameAndAfterPruning(t *testing.T) {
	hub, ctx := newTestHub(t), t.Context()
	viewer := hub.client(hub.serve(), "viewer", password)
	agent := hub.enroll("東京 01/../x")
	hub.enroll("other")
	about := func(given string) {
		t.Helper()
		events := rig.Must(client.Collect(ctx, viewer, wire.ListEvents, wire.EventFilter{Agent: given}))
		if len(events) == 0 || slices.ContainsFunc(events, func(e audit.Event) bool { return e.Agent != agent }) {
			t.Errorf("about %s: %+v", given, events)
		}
	}
	about("東京 01/../x")
	pruning := audit.Origin{Actor: "admin"}.Did("agent.prune", time.Now(), "unseen")
	if len(rig.Must(hub.store.Prune(ctx, []identity.AgentID{agent}, time.Now().Add(time.Hour), pruning))) != 1 {
		t.Fatal("not pruned")
	}
	about(string(agent))
	hub.enroll(string(agent)) // a host chooses its own name
	about(string(agent))
	if _, err := client.Collect(ctx, viewer, wire.ListEvents, wire.EventFilter{Agent: "typo"}); fault.CodeOf(err) != fault.NotFound {
		t.Errorf("an agent that never was: %v", err)
	}
}

func TestAnOperatorIsToldWhichDatabaseIsUnavailable(t *testing.T) {
	hub := newTestHub(t)
	if err := hub.store.Close(); err != nil {
		t.Fatal(err)
	}
	reply := hub.answer(http.MethodGet, "/v1/settings", "viewer", password, "")
	if reply.Code != http.StatusServiceUnavailable || !strings.Contains(reply.Body.String(), "hub.db is unavailable") {
		t.Errorf("%d %s", reply.Code, reply.Body)
	}
}

func TestNoReplyOrLogHoldsAPasswordAHashOrAnOldToken(t *testing.T) {
	var said bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&said, &slog.HandlerOptions{Level: slog.LevelDebug})))
	hub := newTestHub(t)
	token := rig.Must(hub.Enrollment.CreateToken(t.Context(), audit.Origin{Actor: audit.Hub}, enrollment.TokenRequest{})).Token

	for _, post := range []struct {
		path, body string
		want       int
	}{
		{"/v1/users", `{"name": "alice", "password": "hunter2"}`, http.StatusOK},
		{"/v1/users", `{"name": "alice", "password": "hunter2"}`, http.StatusConflict},
		{"/v1/users", `{"name": "bob:hunter2", "password": "x"}`, http.StatusBadRequest},
		{"/v1/users", `{"name": "bob", "password": "hunter2 "}`, http.StatusBadRequest},
		{"/v1/users", `{"name": "bob", "hash": "` + cheapHash + `"}`, http.StatusBadRequest},
		{"/v1/users/password", `{"name": "alice", "password": "hunter22"}`, http.StatusOK},
		{"/v1/users/password", `{"name": "bob", "password": "hunter22"}`, http.StatusNotFound},
		{"/v1/users/remove", `{"name": "enroller"}`, http.StatusOK},
		{"/v1/tokens/revoke", `{"id": "` + string(token) + `"}`, http.StatusNotFound},
	} {
		reply := hub.answer("POST", post.path, "admin", password, post.body)
		if reply.Code != post.want {
			t.Errorf("%s %s: %d %s", post.path, post.body, reply.Code, reply.Body)
		}
		fmt.Fprint(&said, reply.Body)
	}
	fmt.Fprint(&said, hub.answer("GET", "/v1/whoami", "hunter2", "alice", "").Body, hub.answer("GET", "/v1/whoami", "alice", "hunter2", "").Body)
	if err := hub.refusals.Flush(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{"/v1/whoami", "/v1/users", "/v1/settings", "/v1/tokens", "/v1/audit"} {
		reply := hub.answer("GET", path, "admin", password, "")
		if reply.Code != http.StatusOK {
			t.Errorf("%s: %d %s", path, reply.Code, reply.Body)
		}
		fmt.Fprint(&said, reply.Body)
	}
	for _, secret := range []string{"hunter2", "argon2", "c29tZXNhbHQ", string(token), string(token.Digest())} {
		if strings.Contains(said.String(), secret) {
			t.Errorf("%s shows in:\n%s", secret, &said)
		}
	}
}
