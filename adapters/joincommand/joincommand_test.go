package joincommand_test

import (
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/adapters/joincommand"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
)

func TestTheCommandGetsTheAudienceAndNoToken(t *testing.T) {
	t.Setenv("SCOUT_TOKEN", "secret")
	command := joincommand.Command{Argv: []string{"sh", "-c", `printf '%s\r\n' "$0.$SCOUT_JOIN_AUDIENCE.x$SCOUT_TOKEN"`, "for-{audience}"}, Limit: span.Span(rig.Timeout)}
	if token, err := command.Token(t.Context(), "a"); token != "for-a.a.x" {
		t.Errorf("%s, %v", string(token), err)
	}
}

func TestAFailureNamesItsCauseAndNoSecret(t *testing.T) {
	for script, want := range map[string]string{
		`echo '{"value": "secret.b.c"}'`:                                      "not a JWT alone",
		"echo secret.b.c; echo denied >&2; exit 3":                            "exit status 3: denied",
		"set -x; false Bearer a.secret" + strings.Repeat("x", 40) + ".secret": "Bearer [hidden]",
		"exec yes secret": "more than 32768 bytes",
		"sleep 60 & wait": "did not end within",
	} {
		command := joincommand.Command{Argv: []string{"sh", "-c", script}, Limit: span.Span(rig.Timeout)}
		if strings.HasPrefix(script, "sleep") {
			command.Limit = span.Span(100 * time.Millisecond)
		}
		_, err := command.Token(t.Context(), "a")
		if fault.KindOf(err) != fault.Unreachable || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", script, err)
		}
	}
	missing := joincommand.Command{Argv: []string{t.TempDir() + "/missing"}, Limit: span.Span(rig.Timeout)}
	if _, err := missing.Token(t.Context(), "a"); fault.KindOf(err) != fault.Usage {
		t.Errorf("a missing program: %v", err)
	}
}
