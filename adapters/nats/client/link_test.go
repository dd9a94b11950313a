package client

import (
	"strings"
	"testing"

	"cyphers.example/scout/adapters/nats/wire"
)

func FuzzACommandsResultStaysOnItsOwnSubject(f *testing.F) {
	for _, id := range []string{"c1", "a.b", ">", "*", `x 0\r\nPUB scout.a2.heartbeat`, ""} {
		f.Add([]byte(`{"name": "ping", "remaining": "5s", "id": "` + id + `"}`))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		command, ok := decodeCommand(data)
		subject := wire.Subjects("a1").Result(command.ID)
		if ok && (command.ID == "" || strings.Count(subject, ".") != 3 || strings.ContainsAny(subject, "*> \t\r\n")) {
			t.Errorf("the result would go to %q", subject)
		}
	})
}
