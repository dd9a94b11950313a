package cluster

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	adminapi "cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/hubdir"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

// makeTokens writes events through a Hub until ctx ends.
func (h *member) makeTokens(ctx context.Context) {
	access := rig.Must(rig.Must(hubdir.Open(h.Dir)).ReadAccess())
	hub := rig.Must(adminapi.New(adminapi.Config{URL: access.URL, Pin: access.Pin, User: string(account.Node), Password: access.Password, Direct: true}))
	defer hub.Close()
	for ctx.Err() == nil {
		if _, err := adminapi.Call(context.WithoutCancel(ctx), hub, wire.CreateToken, enrollment.TokenRequest{}); err != nil {
			h.t.Error(err)
			return
		}
	}
}

func TestOneSessionFollowsTheAuditLogFromHubToHubWhileAllThreeWrite(t *testing.T) {
	t.Parallel()
	c := start(t)
	c.hubs[0].AddUser("alice", "--role", "admin")
	laptop := programs.NewLaptop(t).LogIn(c.hubs[0].Hub, "alice")
	writing, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for _, h := range slices.Concat(c.hubs, c.hubs) {
		writers.Go(func() { h.makeTokens(writing) })
	}

	// Each follower loses its connection and finds another Hub by itself. It is then killed, and the next resumes.
	followed := []audit.Event{{}}
	last := func() string { return fmt.Sprint(followed[len(followed)-1].ID) }
	for i, h := range c.hubs {
		path := relay.New(t, h.AdminAddr)
		follower := laptop.Command("audit", "--follow", "--json", "--after", last(), "--admin-url", path.Addr).Start(t)
		rig.Eventually(t, "events from the first Hub", func() bool { return len(programs.EventLines(follower.Output())) > 20 })
		path.SetTarget(c.hubs[(i+1)%3].AdminAddr)
		path.Cut()
		newest := h.Events("--limit", "1")[0].ID
		rig.Eventually(t, "events from the next Hub", func() bool {
			events := programs.EventLines(follower.Output())
			return events[len(events)-1].ID > newest+50
		})
		follower.Kill()
		followed = append(followed, programs.EventLines(follower.Output())...)
	}
	stop()
	writers.Wait()
	followed = append(followed, programs.EventLines(laptop.Do("audit", "--json", "--after", last()).OK().Stdout)...)[1:]

	stored := c.hubs[2].Events()
	slices.SortFunc(stored, func(a, b audit.Event) int { return int(a.ID - b.ID) })
	if t.Logf("%d events", len(stored)); !slices.Equal(followed, stored) {
		t.Errorf("followed %d events, and the log has %d, or others", len(followed), len(stored))
	}

	c.hubs[1].Do("user", "set", "alice", "--role", "viewer").OK()
	for _, h := range c.hubs {
		laptop.Do("whoami", "--admin-url", h.AdminAddr).Fails(fault.Denied, "the session has ended")
	}
}
