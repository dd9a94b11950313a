package team

import (
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/programs"
)

func TestALimitedEnrollerStaysWithinItsLimits(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	hub.Do("user", "add", "ci", "--segment", "web", "--password", programs.Password).Fails(fault.Usage, "--role enroller")
	hub.AddUser("ci", "--role", "enroller")
	hub.Do("workload", "add", "db", "--segment", "db", "--any-caller").Fails(0, "warning", ": ci\n")
	laptop, others := programs.NewLaptop(t).LogIn(hub, "ci"), hub.Invite()

	// The limits hold for the session that it has already.
	hub.Do("user", "set", "ci", "--segment", "web", "--segment", "edge", "--label", "role=shop", "--label", "role=blog").OK()
	hub.Do("user", "set", "ci", "--max-ttl", "10m", "--max-uses", "3").OK()
	if warned := hub.Do("workload", "add", "web", "--segment", "web", "--any-caller").OK().Stderr; warned != "" {
		t.Errorf("with limits: %s", warned)
	}
	for flags, refusal := range map[string]string{
		"":                                 "leave the segment",
		"--segment db":                     `the segment "db"`,
		"--segment web --name db-01":       "assign a name",
		"--segment web --label role=db":    `"role=db"`,
		"--segment web --label site=north": `"site=north"`,
		"--segment web --ttl 10y":          "last 3650d",
		"--segment web --uses 4":           "have 4 uses",
		"--segment web --no-ek-cert --ek-hash " + others.CA: "vouch for a TPM",
	} {
		laptop.Do(append([]string{"token", "create"}, strings.Fields(flags)...)...).Fails(fault.Denied, refusal, "segment web, segment edge")
	}
	own := programs.JSON[programs.Invitation](laptop.Do("token", "create", "--json", "--segment", "edge", "--label", "role=blog", "--uses", "3"))
	if left := time.Until(own.ExpiresAt); left > 10*time.Minute {
		t.Errorf("a token with no --ttl lasts %s", left)
	}
	programs.NewScout(t).Enroll(own).OK()
	if seen := programs.JSON[[]programs.Invitation](laptop.Do("token", "list", "--json")); len(seen) != 1 || seen[0].ID != own.ID {
		t.Errorf("it sees %+v", seen)
	}
	laptop.Do("token", "revoke", others.ID).Fails(fault.Usage, "no token has that id")
	laptop.Do("token", "revoke", own.ID).OK()
	laptop.Do("user", "set", "ci", "--no-limits").Fails(fault.Denied, "enroller")

	// They survive a new password or role, and do not pass to the next user of the name.
	hub.Do("user", "set", "ci", "--role", "viewer").OK()
	hub.Do("user", "set", "ci", "--max-uses", "9").Fails(fault.Usage, "limits apply to enrollers")
	hub.Do("user", "set", "ci", "--role", "enroller").OK()
	hub.Do("user", "passwd", "ci", "--new-password", programs.Password).OK()
	laptop.LogIn(hub, "ci").Do("token", "create").Fails(fault.Denied, "leave the segment")
	hub.Do("user", "set", "ci", "--no-limits", "--max-uses", "2").OK()
	laptop.Do("token", "create", "--segment", "db", "--ttl", "1d").OK()
	hub.Do("user", "remove", "ci").OK()
	hub.AddUser("ci", "--role", "enroller")
	laptop.LogIn(hub, "ci").Do("token", "create", "--name", "any", "--uses", "9").OK()
}
