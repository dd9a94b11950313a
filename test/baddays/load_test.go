package baddays

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swarm"
)

// Each certificate is written together with its audit event and the move of its agent, in three
// tables. A backup that was not of one moment would show them apart.
func TestABackupTakenUnderLoadIsOfOneMoment(t *testing.T) {
	t.Parallel()
	const hosts = 6
	hub := programs.StartHub(t)
	fleet := swarm.New(t, hub.Invite("--uses", "6")).Add(hosts)

	var rotations atomic.Int64
	var load sync.WaitGroup
	busy, stop := context.WithCancel(t.Context())
	defer load.Wait()
	defer stop()
	for _, scout := range fleet.Scouts {
		load.Go(func() {
			for busy.Err() == nil {
				if err := scout.Rotate(context.WithoutCancel(busy), ""); err != nil {
					t.Errorf("a rotation failed during a backup: %v", err)
					return
				}
				rotations.Add(1)
			}
		})
	}
	var files []string
	for range 3 {
		before := rotations.Load()
		rig.Eventually(t, "more rotations", func() bool { return rotations.Load() > before+hosts })
		files = append(files, backUp(t, hub))
	}
	stop()
	load.Wait()

	earlier := 0
	for _, file := range files {
		copied := programs.NewHub(t)
		copied.Do("restore", file).OK()
		issued := slices.Concat(events(copied.Serve(), "agent.enroll"), events(copied, "agent.rotate"))
		agents := copied.Agents()
		if len(agents) != hosts || len(issued) <= earlier {
			t.Fatalf("%d agents, and %d certificates after %d", len(agents), len(issued), earlier)
		}
		for _, agent := range agents {
			wantOneMoment(t, show(copied, agent.ID), issued)
		}
		earlier = len(issued)
		copied.Stop().OK()
	}

	loseAndRestore(t, hub, files[0])
	hub.Serve()
	for _, scout := range fleet.Scouts {
		rig.OK(t, scout.Rotate(t.Context(), ""))
	}
}

func wantOneMoment(t *testing.T, agent record, issued []event) {
	t.Helper()
	var latest event
	for _, e := range issued {
		if e.Agent == agent.ID {
			latest = e
		}
	}
	var active []string
	for _, cert := range agent.Certificates {
		if cert.State == "active" {
			active = append(active, cert.Serial)
		}
	}
	if !slices.Equal(active, []string{agent.Serial}) || !strings.HasPrefix(latest.Detail, "issued "+agent.Certificates[0].Serial) {
		t.Errorf("the record is %+v, and the audit log ends with %+v", agent, latest)
	}
}
