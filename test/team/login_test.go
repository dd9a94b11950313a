package team

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/adapters/profile"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

type status struct {
	Name, Role, Profile string
	FullName            string    `json:"full_name"`
	Ends                time.Time `json:"session_expires_at"`
}

func whoami(l *programs.Laptop, args ...string) status {
	return programs.JSON[status](l.Do(append([]string{"whoami", "--json"}, args...)...))
}

func profilePath(l *programs.Laptop) string {
	return filepath.Join(l.Home, "config/scout-hub/profiles/default.json")
}

func savedProfile(l *programs.Laptop) (saved profile.Profile) {
	rig.Check(json.Unmarshal(rig.Must(os.ReadFile(profilePath(l))), &saved))
	return saved
}

// hubWithAlice has an admin who is logged in on her laptop.
func hubWithAlice(t *testing.T, serveArgs ...string) (*programs.Hub, *programs.Laptop) {
	hub := programs.StartHub(t, serveArgs...)
	hub.AddUser("alice", "--role", "admin")
	return hub, programs.NewLaptop(t).LogIn(hub, "alice")
}

func filesUnder(dir string) (paths []string) {
	rig.Check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func TestAfterOneLoginCommandsNeedNoFlagsAndNoSessionIsKeptOrLogged(t *testing.T) {
	t.Parallel()
	hub, laptop := hubWithAlice(t, "--audit-log", "--log-level", "debug")
	hub.Enroll("--name", "web-01")
	said := ""
	for _, line := range []string{
		"agent list", "agent show web-01", "agent set web-01 --label a=b", "agent requests", "agent prune --unseen 9d", "token create", "token list",
		"user list", "settings set token_ttl 5m", "audit", "ca status", "ca csr", "signer prepare", "policy show", "key list", "join list", "join bars",
		"workload add shop --all-hosts --any-caller", "workload list", "bundle", "installer", "fingerprint", "sso show", "backup saved", "whoami",
		"agent revoke web-01 --reason sold",
	} {
		done := laptop.Do(strings.Fields(line)...).OK()
		if said += done.Stdout + done.Stderr; !strings.Contains(done.Stderr, "profile default: alice at https://"+hub.AdminAddr) {
			t.Errorf("%s does not name its profile:\n%s", line, done.Stderr)
		}
	}
	if events := hub.Events("--action", "agent.revoke"); len(events) != 1 || events[0].Actor != "alice" || !strings.HasSuffix(events[0].Detail, ": sold") {
		t.Errorf("the revocation is audited as %+v", events)
	}
	if me := whoami(laptop); me.Name != "alice" || me.Role != "admin" || time.Until(me.Ends).Round(time.Hour) != 12*time.Hour {
		t.Errorf("%+v", me)
	}
	if mode := rig.Must(os.Stat(profilePath(laptop))).Mode(); mode != 0o600 || bytes.Contains(rig.Must(os.ReadFile(profilePath(laptop))), []byte(programs.Password)) {
		t.Errorf("the profile has the mode %s, or the password", mode)
	}

	session := savedProfile(laptop).Session
	secret := strings.TrimPrefix(string(session), "scout-session-")
	backup := string(rig.Must(io.ReadAll(rig.Must(gzip.NewReader(bytes.NewReader(rig.Must(os.ReadFile(filepath.Join(laptop.Home, "saved")))))))))
	stored := ""
	for _, path := range filesUnder(hub.Dir) {
		stored += string(rig.Must(os.ReadFile(path)))
	}
	if !strings.Contains(stored, string(session.Digest())) || strings.Contains(backup, string(session.Digest())) {
		t.Error("the session's digest must be in the database, and in no backup")
	}
	laptop.Do("logout").OK()
	laptop.Do("agent", "list").Fails(fault.Denied, "scout-hub login")
	hub.Stop().OK()
	for place, content := range map[string]string{"the Hub's directory": stored, "the backup": backup, "the Hub's log": hub.Log(), "the output": said} {
		if strings.Contains(content, secret) {
			t.Errorf("%s holds the session", place)
		}
	}
}

func TestWhatEndsASession(t *testing.T) {
	t.Parallel()
	hub := programs.NewHub(t).SetClock(0).Init().Serve()
	hub.AddUser("alice", "--role", "admin")
	laptop := programs.NewLaptop(t).LogIn(hub, "alice")
	for _, c := range []struct {
		name      string
		end, undo func()
	}{
		{"a logout, also for a copy of the profile", func() {
			copied := rig.Must(os.ReadFile(profilePath(laptop)))
			laptop.Do("logout").OK()
			rig.OK(t, os.WriteFile(profilePath(laptop), copied, 0o600))
		}, nil},
		{"a new role, also once the old one is back", func() {
			hub.Do("user", "set", "alice", "--role", "viewer").OK()
			hub.Do("user", "set", "alice", "--role", "admin").OK()
		}, nil},
		{"a new password", func() { hub.Do("user", "passwd", "alice", "--new-password", programs.Password).OK() }, nil},
		{"removal, also once the name is back", func() {
			hub.Do("user", "remove", "alice").OK()
			hub.AddUser("alice", "--role", "admin")
		}, nil},
		{"its time", func() { hub.SetClock(13 * time.Hour) }, func() { hub.SetClock(0) }},
		{"a clock that is set back", func() { hub.SetClock(-10 * time.Minute) }, func() { hub.SetClock(0) }},
		{"a restore", func() {
			file := filepath.Join(t.TempDir(), "backup")
			hub.Do("backup", file).OK()
			hub.Stop().OK()
			rig.OK(t, os.RemoveAll(hub.Dir))
			hub.Do("restore", file).OK()
			hub.Serve()
		}, nil},
	} {
		t.Log(c.name)
		follower := laptop.Command("audit", "--follow", "--json").Start(t)
		rig.Eventually(t, "the follower's first event", func() bool { return follower.Output() != "" })
		c.end()
		follower.Wait().Fails(fault.Denied, "scout-hub login", "--after")
		laptop.Do("whoami").Fails(fault.Denied, "the session has ended", "scout-hub login")
		if c.undo != nil {
			c.undo()
			rig.Eventually(t, "the Hub's clock", func() bool { return laptop.Do("whoami").Exit == 0 })
		}
		laptop.Typing(programs.Password, "login", "--password-file", "-").OK()
	}

	// A logout holds even if a wrong clock has the session ended for now.
	copied := rig.Must(os.ReadFile(profilePath(laptop)))
	hub.SetClock(13 * time.Hour)
	rig.Eventually(t, "the Hub's clock", func() bool { return laptop.Do("whoami").Exit != 0 })
	laptop.Do("logout").OK()
	hub.SetClock(0)
	rig.Eventually(t, "the Hub's clock", func() bool { return time.Until(hub.Invite().ExpiresAt) < 12*time.Hour })
	rig.OK(t, os.WriteFile(profilePath(laptop), copied, 0o600))
	laptop.Do("whoami").Fails(fault.Denied, "the session has ended")

	hub.Do("settings", "set", "session_ttl", "30m").OK()
	laptop.Typing(programs.Password, "login", "--password-file", "-").OK()
	if left := time.Until(whoami(laptop).Ends); left.Round(10*time.Minute) != 30*time.Minute {
		t.Errorf("the session has %s left", left)
	}
	laptop.Typing("scout", "login", "--user", "scout", "--password-file", "-").Fails(fault.Denied, "gets no session")
	laptop.Typing("wrong", "login", "--password-file", "-").Fails(fault.Denied, "wrong user name or password")
	if whoami(laptop).Name != "alice" {
		t.Error("a refused login changed the profile")
	}
}

func TestFlagsAndADataDirectoryComeBeforeTheProfile(t *testing.T) {
	t.Parallel()
	hub, laptop := hubWithAlice(t)
	other := programs.StartHub(t)
	other.AddUser("bob")
	laptop.LogIn(other, "bob", "--profile", "staging")
	for want, args := range map[status][]string{
		{Name: "alice", Profile: "default"}: {"--admin-url", hub.AdminAddr, "--ca-fingerprint", hub.Pin(), "--user", "alice"},
		{Name: "bob", Profile: "staging"}:   {"--profile", "staging"},
		{Name: "@node"}:                     {"--data-dir", other.Dir},
		{Name: "bob"}:                       {"--admin-url", other.AdminAddr, "--ca-fingerprint", other.Pin(), "--user", "bob", "--password", programs.Password},
	} {
		if got := whoami(laptop, args...); got.Name != want.Name || got.Profile != want.Profile {
			t.Errorf("with %q: %+v", args, got)
		}
	}
	laptop.Do("fingerprint", "--data-dir", filepath.Join(laptop.Home, "none")).Fails(fault.Usage, "none")
	laptop.Do("whoami", "--profile", "typo").Fails(fault.Usage, "there is no profile typo")
	laptop.Do("whoami", "--profile", "../default").Fails(fault.Usage, "not the name of a profile")

	// The session goes to no server but one that the profile trusts.
	laptop.Do("whoami", "--admin-url", other.AdminAddr).Fails(fault.Trust, "Nothing was sent")
	laptop.Do("whoami", "--admin-url", other.AdminAddr, "--ca-fingerprint", other.Pin()).Fails(fault.Usage, "--user")
	if refused := other.Events("--action", "login.refuse"); len(refused) > 0 {
		t.Errorf("the other Hub saw %+v", refused)
	}

	rig.OK(t, os.Chmod(profilePath(laptop), 0o644))
	laptop.Do("whoami").Fails(fault.LocalState, "other users have access")
	rig.OK(t, os.Chmod(profilePath(laptop), 0o600))
	hub.Stop().OK()
	laptop.Do("logout").Fails(fault.Unreachable, "the session has not ended")
}

func TestAProfileFollowsANewCAAndSignerWhoseKeyNeverReachesTheLaptop(t *testing.T) {
	t.Parallel()
	hub, laptop := hubWithAlice(t)
	first, asleep := hub.Pin(), programs.NewLaptop(t).LogIn(hub, "alice")

	configured := programs.NewLaptop(t)
	configured.Env = append(configured.Env, "SCOUT_HUB_ADMIN_URL="+hub.AdminAddr, "SCOUT_HUB_CA_FINGERPRINT="+first, "SCOUT_HUB_USER=alice", "SCOUT_HUB_PASSWORD="+programs.Password)
	request := rig.Must(pki.ParseRequest([]byte(configured.Do("ca", "csr", "--name", "Next CA").OK().Stdout)))
	if _, err := os.Stat(filepath.Join(hub.Dir, "keys", pki.KeyFingerprint(request.Key).Hex()+".key")); err != nil || len(filesUnder(configured.Home)) > 0 {
		t.Errorf("the Hub lacks the key (%v), or the laptop has %q", err, filesUnder(configured.Home))
	}
	if got := programs.JSON[programs.Invitation](configured.Do("fingerprint", "--json")).CA; got != first {
		t.Errorf("fingerprint gives %s", got)
	}

	for _, line := range []string{"signer prepare", "ca prepare --root-key " + filepath.Join(hub.Dir, "root.key"), "backup saved", "signer switch", "ca switch", "ca retire"} {
		laptop.Do(strings.Fields(line)...).OK()
	}
	now := programs.JSON[programs.Invitation](laptop.Do("fingerprint", "--json"))
	if saved := savedProfile(laptop); now.CA == first || saved.CA.String() != now.CA || saved.Signer.String() != now.Signer {
		t.Errorf("the profile has %+v, and the Hub %+v", saved.Pins, now)
	}
	// A typed pin means that very CA. A config may still name the first.
	laptop.Do("whoami", "--profile", "default", "--ca-fingerprint", first).Fails(fault.Usage, "trusts another CA")
	laptop.Typing(programs.Password, "login", "--ca-fingerprint", first, "--password-file", "-").Fails(fault.Trust, "Nothing was sent")
	laptop.Env = append(laptop.Env, "SCOUT_HUB_CA_FINGERPRINT="+first)
	laptop.Do("whoami", "--admin-url", hub.AdminAddr).OK()
	asleep.Do("whoami").Fails(fault.Trust, "scout-hub login --ca-fingerprint")
	asleep.Typing(programs.Password, "login", "--ca-fingerprint", now.CA, "--password-file", "-").OK()
}

func TestAProfileTakesNoChangeOfCAThatItsSignerDidNotSign(t *testing.T) {
	t.Parallel()
	hub, laptop := hubWithAlice(t)
	saved := savedProfile(laptop)
	saved.Signer = saved.CA
	rig.OK(t, os.WriteFile(profilePath(laptop), rig.Must(json.Marshal(saved)), 0o600))
	for _, line := range []string{"ca prepare --root-key " + filepath.Join(hub.Dir, "root.key"), "backup saved", "ca switch", "whoami"} {
		laptop.Do(strings.Fields(line)...).OK()
	}
	if savedProfile(laptop).CA != saved.CA {
		t.Error("the profile followed")
	}
}

func TestAnyoneChangesTheirOwnPasswordGivenTheOldOne(t *testing.T) {
	t.Parallel()
	hub, _ := hubWithAlice(t)
	hub.AddUser("vic")
	laptop := programs.NewLaptop(t).LogIn(hub, "vic")
	laptop.Do("user", "passwd", "--old-password", "wrong", "--new-password", "taken over at last").Fails(fault.Denied, "the old password is wrong")
	laptop.Do("user", "passwd", "alice", "--new-password", "taken over at last").Fails(fault.Denied, "viewer")
	laptop.Do("user", "passwd", "--old-password", programs.Password, "--new-password", "short").Fails(0, "warning: a password of under 12")
	laptop.Do("whoami").Fails(fault.Denied, "the session has ended")
	if changed := laptop.Do("user", "passwd", "vic", "--user", "vic", "--password", "short", "--new-password", programs.Password).OK(); strings.Contains(changed.Stderr, "warning") {
		t.Errorf("a long password got %s", changed.Stderr)
	}
	laptop.LogIn(hub, "vic")
	hub.Do("user", "passwd").Fails(fault.Usage, "@node has no password")
}
