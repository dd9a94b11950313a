package fleet

// The service is tested whole, behind the real broker, in that package. These are the parts that it cannot see.

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

type switchable struct{ closed bool }

func (s *switchable) Open() bool { return !s.closed }
func (s *switchable) Cut()       { s.closed = true }

func TestClosedConnectionsLeaveNothingBehind(t *testing.T) {
	var listed connections
	for range 100 {
		conn := &switchable{}
		listed.put(conn, connInfo{})
		listed.put(conn, connInfo{agent: "a"})
		conn.Cut()
	}
	if listed.open(); len(listed.byConn)+len(listed.byClient) > 0 {
		t.Errorf("%d connections and %d agents are left", len(listed.byConn), len(listed.byClient))
	}
}

func TestQuietHostsAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var known senders
		known.get("quiet")
		time.Sleep(2 * time.Minute)
		known.get("lively")
		if known.forgetIdle(time.Minute); len(known.byID) != 1 || known.byID["lively"] == nil {
			t.Error(known.byID)
		}
	})
}

func TestEndlessRestartsTakeBoundedMemory(t *testing.T) {
	var heard processes
	for i := range 1000 {
		if heard.observe(message.ProcessID(fmt.Sprint(i))) || len(heard.started) > maxProcesses {
			t.Fatalf("after %d: %v", i, heard.started)
		}
	}
}

func TestUnstoredHeartbeatsAreKeptUnlessReplaced(t *testing.T) {
	var waiting heartbeats
	waiting.keep(ports.LastHeartbeat{Agent: "a"})
	waiting.keep(ports.LastHeartbeat{Agent: "b"})
	unstored := waiting.take()
	waiting.keep(ports.LastHeartbeat{Agent: "b", At: time.Unix(1, 0)})
	waiting.putBack(unstored)
	if got := waiting.take(); len(got) != 2 || got["b"].At.IsZero() {
		t.Error(got)
	}
}

func FuzzAKeptHeartbeatIsSmall(f *testing.F) {
	f.Add(`{"process_id":"p","version":"` + strings.Repeat("é", 100) + `","warnings":[{"code":"c"},null]}`)
	f.Add(`{"warnings":[` + strings.Repeat("{},", 5000) + `{}]}`)
	f.Add(`[`)
	f.Fuzz(func(t *testing.T, body string) {
		beat, _ := parseHeartbeat([]byte(body))
		if len(beat.Warnings) > maxWarnings || len([]rune(beat.Version)) > maxWord || len([]rune(beat.Process)) > maxWord {
			t.Error(beat)
		}
	})
}

func FuzzWhatAHostSendsCanBePassedOn(f *testing.F) {
	f.Add(`{"output":{"a":[1e999,"]"]}}`)
	f.Add(`{"output":` + strings.Repeat("[", 9999) + strings.Repeat("]", 9999) + `}`)
	f.Add(`{"error":1}`)
	f.Add(``)
	f.Fuzz(func(t *testing.T, body string) {
		details := AgentDetails{Reports: []ports.Report{{Body: parseResult([]byte(body)).Output}}}
		if checkJSON("it", []byte(body)) == nil {
			details.Reports = append(details.Reports, ports.Report{Body: []byte(body)})
		}
		if encoded, err := json.Marshal(details); err != nil || !json.Valid(encoded) {
			t.Errorf("it makes the reply unreadable: %v", err)
		}
	})
}
