package service

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// doctor also holds that nothing was changed, and that the exit code is the first failure's.
func doctor(t *testing.T, scout *programs.Scout, args ...string) message.Diagnosis {
	t.Helper()
	before := tree(scout.Dir)
	result := scout.Do(append([]string{"doctor", "--json"}, args...)...)
	if after := tree(scout.Dir); after != before {
		t.Errorf("doctor changed %s", scout.Dir)
	}
	diagnosis := decode[message.Diagnosis](t, result.Stdout)
	if result.Exit != int(fault.KindOf(diagnosis.Err())) || diagnosis.OK != (result.Exit == 0) {
		t.Errorf("exit %d for:\n%s", result.Exit, result.Stdout)
	}
	return diagnosis
}

func links(diagnosis message.Diagnosis, outcome message.Outcome) (found []message.Check) {
	for _, f := range diagnosis.Findings {
		if f.Outcome == outcome {
			found = append(found, f.Link)
		}
	}
	return found
}

// wantOnly holds that one fault shows as one failure, with its cause and its fix.
func wantOnly(t *testing.T, diagnosis message.Diagnosis, link message.Check, kind fault.Kind, cause, fix string) {
	t.Helper()
	if !slices.Equal(links(diagnosis, message.Failed), []message.Check{link}) {
		t.Fatalf("want only %s to fail: %+v", link, diagnosis)
	}
	wantFirst(t, diagnosis, link, kind, cause, fix)
}

func wantFirst(t *testing.T, diagnosis message.Diagnosis, link message.Check, kind fault.Kind, cause, fix string) {
	t.Helper()
	at := slices.IndexFunc(diagnosis.Findings, func(f message.Finding) bool { return f.Outcome == message.Failed })
	if at < 0 {
		t.Fatalf("nothing failed: %+v", diagnosis)
	}
	f := diagnosis.Findings[at]
	t.Logf("%s: %s\nfix: %s", f.Link, f.Detail, f.Fix)
	if f.Link != link || f.Kind != kind || !strings.Contains(f.Detail, cause) || !strings.Contains(f.Fix, fix) {
		t.Errorf("want %s to fail with exit %d, %q and the fix %q: %+v", link, kind, cause, fix, diagnosis)
	}
}

var everyLink = []message.Check{"files", "key_store", "clock", "certificate", "pins", "policy", "enroll_port", "admission", "nats_port", "pki_port", "service"}

func TestAHealthyHostPassesEveryCheckAndIsLeftAlone(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Enroll()
	stopped := doctor(t, scout)
	if !stopped.OK || !slices.Equal(links(stopped, message.Passed), everyLink[:len(everyLink)-1]) || len(links(stopped, message.Warned)) != 1 {
		t.Errorf("with no service: %+v", stopped)
	}
	scout.Do("status", "--check").Fails(fault.Unreachable, "not running", "systemctl start scout")

	awaitHealth(t, scout.Run())
	before := scout.Status()
	if running := doctor(t, scout); !slices.Equal(links(running, message.Passed), everyLink) {
		t.Errorf("with the service: %+v", running)
	}
	table := scout.Do("doctor").OK().Stdout
	t.Log("\n" + table)
	wantAll(t, table, "ok  NATS port", "running and connected")

	scout.Do("status", "--check").OK()
	if agent := hub.Agent(before.AgentID); !agent.Connected || len(agent.Flags) > 0 || agent.Serial != before.Serial || strings.Count(scout.Log(), "msg=connected") > 1 {
		t.Errorf("doctor disturbed the host: %+v\n%s", agent, scout.Log())
	}
}

func TestDoctorNamesWhatIsWrongWithTheFiles(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout, neighbour, foreigner := hub.Enroll(), hub.Enroll(), programs.StartHub(t).Enroll()
	half := func(name string) string { return read(scout.File(name))[:100] }
	for _, c := range []struct {
		name, file, content string
		mode                os.FileMode
		link                message.Check
		kind                fault.Kind
		cause, fix          string
	}{
		{"an open key", "agent.key", "", 0o644, "files", fault.LocalState, "agent.key has mode 0644", "chmod 0600"},
		{"open state", "state.json", "", 0o640, "files", fault.LocalState, "state.json has mode 0640", "chmod 0600"},
		{"a writable CA", "ca.crt", "", 0o666, "files", fault.LocalState, "ca.crt has mode 0666", "chmod 0644"},
		{"an open directory", ".", "", 0o755, "files", fault.LocalState, "has mode 0755", "chmod 0700"},
		{"damaged state", "state.json", half("state.json"), 0, "files", fault.LocalState, "state.json", "enroll --replace"},
		{"a damaged certificate", "agent.crt", half("agent.crt"), 0, "files", fault.LocalState, "agent.crt", "enroll --replace"},
		{"a damaged CA", "ca.crt", half("ca.crt"), 0, "files", fault.LocalState, "ca.crt", "enroll --replace"},
		{"a damaged key", "agent.key", half("agent.key"), 0, "key_store", fault.LocalState, "agent.key is damaged", "--recover"},
		{"another host's key", "agent.key", read(neighbour.File("agent.key")), 0, "key_store", fault.LocalState, "is not the key of", "--recover"},
		{"a swapped CA", "ca.crt", read(foreigner.File("ca.crt")), 0, "pins", fault.Trust, "ca.crt is not the pinned CA", "restore the file"},
	} {
		t.Run(c.name, func(t *testing.T) {
			broken := programs.NewScout(t)
			run(t, "cp", "-a", scout.Dir, broken.Dir).OK()
			if c.content != "" {
				write(broken.File(c.file), c.content)
			} else {
				rig.Check(os.Chmod(broken.File(c.file), c.mode))
			}
			wantOnly(t, doctor(t, broken), c.link, c.kind, c.cause, c.fix)
		})
	}

	t.Run("a whole directory of another Hub's", func(t *testing.T) {
		wantFirst(t, doctor(t, scout, "--ca-fingerprint", decode[programs.Invitation](t, read(foreigner.File("state.json"))).CA),
			"pins", fault.Trust, "is not the one that flags or config pin", "scout-hub fingerprint")
	})
}

func TestBeforeEnrollmentDoctorTestsTheWayToTheHub(t *testing.T) {
	t.Parallel()
	invitation, scout := programs.StartHub(t).Invite(), programs.NewScout(t)
	diagnosis := doctor(t, scout, "--hub-url", invitation.HubURL, "--ca-fingerprint", invitation.CA)
	wantOnly(t, diagnosis, "files", fault.LocalState, "not enrolled", "scout enroll")
	if passed := links(diagnosis, message.Passed); !slices.Equal(passed, []message.Check{"clock", "enroll_port"}) {
		t.Errorf("these passed: %s", passed)
	}
	if wrong := doctor(t, scout, "--hub-url", invitation.HubURL, "--ca-fingerprint", invitation.Signer); len(links(wrong, message.Passed)) > 0 {
		t.Errorf("under a wrong pin: %+v", wrong)
	}
}

func TestTheHubCanHaveAHostRunDoctor(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Connect("--name", "web-01")
	type outcome struct{ Output message.Diagnosis }
	answers := programs.JSON[[]outcome](hub.Do("agent", "command", "web-01", "doctor", "--json"))
	if len(answers) != 1 || !slices.Equal(links(answers[0].Output, message.Passed), everyLink) {
		t.Errorf("got %+v", answers)
	}

	rig.Check(os.Chmod(scout.File("agent.key"), 0o644))
	table := hub.Do("agent", "command", "web-01", "doctor").Fails(fault.Internal, "1 failed").Stdout
	t.Log("\n" + table)
	wantAll(t, table, "FAILED", "fix: chmod 0600 "+filepath.Join(scout.Dir, "agent.key"), "PKI port")
	wantAll(t, scout.Do("doctor").Fails(fault.LocalState, "agent.key").Stdout, "FAILED", "fix: chmod 0600")
}
