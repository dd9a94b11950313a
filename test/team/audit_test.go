package team

import (
	"cmp"
	"encoding/json"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func await(t *testing.T, follower *programs.Process, what string, like func(audit.Event) bool) (events []audit.Event) {
	t.Helper()
	rig.Eventually(t, what, func() bool {
		if follower.Exited() {
			t.Fatalf("the follower ended:\n%s", follower.Log())
		}
		events = programs.EventLines(follower.Output())
		return slices.ContainsFunc(events, like)
	})
	return events
}

func about(text string) func(audit.Event) bool {
	return func(e audit.Event) bool { return strings.Contains(e.Detail, text) }
}

func TestAFollowerAndTheHubsLogGetEachEventOnceAcrossARestartAndARestore(t *testing.T) {
	t.Parallel()
	logging := []string{"--audit-log", "--log-format", "json"}
	hub := programs.StartHub(t, logging...)
	follower, file := hub.Command("audit", "--follow", "--json").Start(t), filepath.Join(t.TempDir(), "backup")
	first := hub.Invite().ID
	await(t, follower, "the first token", about(first))
	rig.Eventually(t, "the first token in the Hub's log", func() bool { return strings.Contains(hub.Log(), first) })
	logged := hub.Stop().OK().Stderr
	if strings.Contains(logged, "cut off") {
		t.Errorf("the follower held the Hub up:\n%s", logged)
	}
	hub.Do("backup", file).OK() // while no Hub runs
	hub.Serve(logging...)
	lost := hub.Invite().ID
	before := await(t, follower, "the token after the restart", about(lost))
	rig.Eventually(t, "that token in the Hub's log", func() bool { return strings.Contains(hub.Log(), lost) })
	if stored := hub.Events(); !slices.Equal(before, stored) {
		t.Errorf("the follower has\n%+v\nand the log\n%+v", before, stored)
	}
	var inLog []audit.ID
	for line := range strings.Lines(logged + hub.Stop().OK().Stderr) {
		var record struct {
			Msg string
			ID  audit.ID
		}
		if rig.OK(t, json.Unmarshal([]byte(line), &record)); record.Msg == "audit" {
			inLog = append(inLog, record.ID)
		}
	}
	if !slices.EqualFunc(inLog, before, func(id audit.ID, e audit.Event) bool { return id == e.ID }) {
		t.Errorf("the Hub logged the ids %v of %d events", inLog, len(before))
	}

	// The restored log is behind the follower, and must not give its ids out again.
	rig.OK(t, os.RemoveAll(hub.Dir))
	hub.Do("restore", file).OK()
	hub.Serve()
	after := await(t, follower, "the token after the restore", about(hub.Invite().ID))[len(before):]
	if after[0].Action != "audit.skip" || after[1].Action != "backup.restore" || hub.Events()[1] != before[1] {
		t.Errorf("after the restore: %+v", after)
	}
	hub.Do("audit", "--after", "9000000000000000").Fails(fault.Usage, "has not reached")
}

func TestAGrowingRefusalIsToldAgainAndAFrozenHubIsNoticed(t *testing.T) {
	t.Parallel()
	hub, laptop := hubWithAlice(t)
	follower := laptop.Command("audit", "--follow", "--json", "--action", "login.refuse").Start(t)
	refuse := func() { laptop.Do("whoami", "--user", "alice", "--password", "wrong").Fails(fault.Denied) }
	refuse()
	await(t, follower, "the first refusal", about("wrong"))

	rig.OK(t, syscall.Kill(hub.PID(), syscall.SIGSTOP))
	rig.Eventually(t, "the follower to give up on the connection", func() bool { return strings.Contains(follower.Log(), "gone silent") })
	rig.OK(t, syscall.Kill(hub.PID(), syscall.SIGCONT))

	refuse()
	refuse()
	// A new hour starts a new count.
	told := map[audit.ID]int64{}
	await(t, follower, "all three refusals", func(e audit.Event) bool {
		told[cmp.Or(e.FirstID, e.ID)] = e.Count
		var sum int64
		for _, count := range told {
			sum += count
		}
		return sum == 3
	})
	if stored := hub.Events("--action", "login.refuse"); len(stored) != len(told) {
		t.Errorf("the follower was told of %v, and the log has %+v", told, stored)
	}
}

func TestAFollowerOutlivesAHubWhosePinIsNotYetOnDisk(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	follower, path := hub.Command("audit", "--follow", "--json").Start(t), filepath.Join(hub.Dir, "admin.json")
	await(t, follower, "the first token", about(hub.Invite().ID))
	rig.OK(t, syscall.Kill(follower.PID(), syscall.SIGSTOP))
	stale := rig.Must(os.ReadFile(path))
	hub.Kill()
	second := hub.Serve().Invite().ID
	fresh := rig.Must(os.ReadFile(path))
	rig.OK(t, os.WriteFile(path, stale, 0o600))
	rig.OK(t, syscall.Kill(follower.PID(), syscall.SIGCONT))
	rig.Eventually(t, "a try with the stale pin", func() bool { return strings.Contains(follower.Log(), "not trusted") })
	rig.OK(t, os.WriteFile(path, fresh, 0o600))
	await(t, follower, "the second token", about(second))
}

func TestAConfiguredUserIsALoginAndHidesNoEvent(t *testing.T) {
	t.Parallel()
	hub, laptop := hubWithAlice(t)
	token := hub.Invite().ID
	laptop.Env = append(laptop.Env, "SCOUT_HUB_USER=alice")
	if all, own := laptop.Do("audit").OK().Stdout, laptop.Do("audit", "--user", "alice").OK().Stdout; !strings.Contains(all, token) || strings.Contains(own, token) {
		t.Errorf("all:\n%s\nalice's:\n%s", all, own)
	}
}

func TestAHubTakesSoManyFollowers(t *testing.T) {
	t.Parallel()
	hub, laptop := hubWithAlice(t)
	saved := savedProfile(laptop)
	api := rig.Must(client.New(client.Config{URL: hub.AdminAddr, Pin: saved.CA, Session: saved.Session}))
	follow := func() (stop func(), err error) {
		next, stop := iter.Pull2(client.Follow(t.Context(), api, wire.FollowEvents, wire.EventFilter{}))
		t.Cleanup(stop)
		_, err, _ = next()
		return stop, err
	}
	var stop func()
	for range 64 {
		stop = rig.Must(follow())
	}
	if _, err := follow(); fault.CodeOf(err) != fault.Unavailable {
		t.Fatalf("one too many: %v", err)
	}
	stop()
	rig.Eventually(t, "a free place", func() bool { _, err := follow(); return err == nil })
}
