package broker_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/app/fleet"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig"
)

// ping starts a command, and returns what waits for its outcome.
func (h *natsHub) ping(to credential) func() fleet.Outcome {
	done := make(chan []fleet.Outcome, 1)
	go func() {
		outcomes, _ := collect(h.Command(h.t.Context(), admin, fleet.CommandRequest{Name: message.Ping, Agent: string(to.id), Timeout: span.Span(rig.Timeout)}))
		done <- outcomes
	}()
	return func() fleet.Outcome { return (<-done)[0] }
}

// record passes commands on without answering them.
func record(to chan<- message.Command) func(message.Command) []byte {
	return func(command message.Command) []byte {
		select {
		case to <- command:
		default:
		}
		return nil
	}
}

func TestACommandIsRepeatedAcrossAReconnect(t *testing.T) {
	h := newHub(t)
	a := h.enroll("a")
	outcome := h.ping(a) // before it is connected at all
	rig.Eventually(t, "the audit event", func() bool {
		return slices.ContainsFunc(h.agent(a.id).History, func(e audit.Event) bool { return e.Action == "agent.command" && e.Origin == admin })
	})
	heard := make(chan message.Command, 1)
	conn := h.obey(a, record(heard))
	first := <-heard
	conn.Close()
	h.obey(a, func(again message.Command) []byte {
		if again.ID != first.ID || again.Remaining >= first.Remaining || !again.Deadline.Equal(first.Deadline) {
			return fmt.Appendf(nil, `{"error":%q}`, fmt.Sprint(first, again))
		}
		return pong(again)
	})
	if got := outcome(); got.Verdict != fleet.Done || string(got.Output) != `"pong"` {
		t.Errorf("%+v", got)
	}
}

func TestNoScoutAnswersForAnother(t *testing.T) {
	h := newHub(t)
	a, b := h.enroll("a"), h.enroll("b")
	heard := make(chan message.Command, 1)
	asked, meddler, outcome := h.obey(a, record(heard)), h.connect(b), h.ping(a)
	command := <-heard
	rig.Check(meddler.Publish(b.Result(command.ID), []byte(`{"output":"forged"}`)))
	rig.Check(meddler.FlushTimeout(rig.Timeout))
	rig.Check(asked.Publish(a.Result(command.ID), pong(command)))
	if got := outcome(); string(got.Output) != `"pong"` {
		t.Errorf("%s", got.Output)
	}
}

func TestAnOrderToManyAccountsForEach(t *testing.T) {
	h := newHub(t)
	for name, result := range map[string][]byte{"good": []byte("{}"), "failing": []byte(`{"error":"no"}`), "garbled": []byte("}")} {
		h.obey(h.enrollIn("web", name), func(message.Command) []byte { return result })
	}
	h.enrollIn("web", "revoked")
	rig.Must(h.Revoke(t.Context(), admin, "revoked"))
	h.obey(h.enrollIn("db", "mute"), func(message.Command) []byte { return nil })
	h.enrollIn("db", "off")
	h.obey(h.enroll("elsewhere"), pong)
	// Only an order that nobody answers has to time out.
	order := func(segment identity.Segment, timeout time.Duration, want map[string]fleet.CommandStatus) {
		got := map[string]fleet.CommandStatus{}
		for _, outcome := range rig.Must(collect(h.Command(t.Context(), admin, fleet.CommandRequest{Name: message.Ping, Segment: segment, Timeout: span.Span(timeout)}))) {
			if got[outcome.Name] = outcome.Verdict; outcome.Of != len(want) {
				t.Errorf("%+v", outcome)
			}
		}
		if !maps.Equal(got, want) {
			t.Error(got)
		}
	}
	order("web", time.Minute, map[string]fleet.CommandStatus{"good": fleet.Done, "failing": fleet.Failed, "garbled": fleet.Failed})
	order("db", time.Second, map[string]fleet.CommandStatus{"mute": fleet.NoAnswer, "off": fleet.NoAnswer})
}

func TestAnUnclearOrderIsRefused(t *testing.T) {
	h := newHub(t)
	h.obey(h.enroll("a"), pong)
	for _, order := range []fleet.CommandRequest{
		{Name: message.Ping},
		{Name: "reboot", Agent: "a"},
		{Name: message.Ping, Agent: "a", All: true},
		{Name: message.Ping, Segment: "default", All: true},
		{Name: message.Ping, Agent: "nobody"},
		{Name: message.Ping, Segment: "empty"},
		{Name: message.Ping, Agent: "a", Timeout: span.Span(span.Day)},
	} {
		if _, err := collect(h.Command(t.Context(), admin, order)); fault.KindOf(err) != fault.Usage {
			t.Errorf("%+v: %v", order, err)
		}
	}
}

func TestAnAgentIsFoundByIDOrByANameOfItsOwn(t *testing.T) {
	h := newHub(t)
	only := h.enroll("büro_drucker 2")
	if _, err := h.Resolve(t.Context(), ""); fault.CodeOf(err) != fault.NotFound {
		t.Errorf("no text: %v", err)
	}
	h.enroll(string(only.id))
	for _, text := range []string{only.name, string(only.id), string(only.id) + "\n"} {
		if found, err := h.Resolve(t.Context(), text); found.ID != only.id {
			t.Errorf("%q gave %s, %v", text, found.ID, err)
		}
	}
	twins := []credential{h.enroll("twin"), h.enroll("twin")}
	_, err := h.Resolve(t.Context(), "twin")
	for _, twin := range twins {
		if !strings.Contains(fmt.Sprint(err), string(twin.id)) {
			t.Errorf("a shared name: %v", err)
		}
	}
}

func names(agents []fleet.Agent) string {
	var all []string
	for _, agent := range agents {
		all = append(all, agent.Name)
	}
	slices.Sort(all)
	return strings.Join(all, " ")
}

func TestPruneSparesTheConnectedAndTheRecent(t *testing.T) {
	h := newHub(t)
	gone := h.enroll("gone")
	h.obey(h.enroll("connected"), pong)
	h.skip(3 * span.Day)
	h.enroll("recent")
	if _, err := collect(h.Prune(t.Context(), admin, fleet.PruneRequest{})); fault.KindOf(err) != fault.Usage {
		t.Errorf("with no time: %v", err)
	}
	for _, step := range []struct {
		dryRun bool
		left   string
	}{{true, "connected gone recent"}, {false, "connected recent"}} {
		pruned := names(rig.Must(collect(h.Prune(t.Context(), admin, fleet.PruneRequest{Unseen: span.Span(2 * span.Day), DryRun: step.dryRun}))))
		if left := names(rig.Must(collect(h.List(t.Context(), fleet.Filter{})))); pruned != "gone" || left != step.left {
			t.Errorf("dry run %t: pruned %q, left %q", step.dryRun, pruned, left)
		}
	}
	if _, err := h.dial(clientTLS(gone.cert)); err == nil {
		t.Error("a pruned agent got in")
	}
}

func TestTheListGoesByStatus(t *testing.T) {
	h := newHub(t)
	h.enroll("expired")
	h.skip(50 * span.Day)
	rig.Check(h.Refresh(t.Context()))
	h.enroll("active")
	rig.Must(h.Revoke(t.Context(), admin, string(h.enroll("revoked").id)))
	for _, status := range []lineage.Status{lineage.StatusActive, lineage.StatusExpired, lineage.StatusRevoked} {
		if got := names(rig.Must(collect(h.List(t.Context(), fleet.Filter{Status: status})))); got != string(status) {
			t.Errorf("%s: %q", status, got)
		}
	}
	if _, err := collect(h.List(t.Context(), fleet.Filter{Status: "online"})); fault.KindOf(err) != fault.Usage {
		t.Errorf("an unknown status: %v", err)
	}
}
