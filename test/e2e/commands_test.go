package e2e_test

import (
	"regexp"
	"strings"
	"sync/atomic"
	"testing"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

var commandRun = regexp.MustCompile(`msg="running the Hub's command" name=\w+ id=(\S+)`)

func TestCommandsAreEachAnsweredAndRunOnceAllThroughAHundredRotations(t *testing.T) {
	t.Parallel()
	const rotations = 100
	hub := programs.StartHub(t)
	scout := hub.Connect("--name", "web")
	var answered atomic.Int64
	command := func(name string) programs.Result {
		defer answered.Add(1)
		return hub.Do("agent", "command", "web", name, "--timeout", "2m")
	}

	stop, stopped := make(chan struct{}), make(chan struct{})
	askers := []string{"ping", "status"}
	for _, name := range askers {
		go func() {
			defer func() { stopped <- struct{}{} }()
			for {
				if result := command(name); result.Exit != 0 {
					t.Errorf("%s: %s%s", name, result.Stdout, result.Stderr)
				}
				select {
				case <-stop:
					return
				default:
				}
			}
		}()
	}
	func() {
		defer func() {
			close(stop)
			for range askers {
				<-stopped
			}
		}()
		for range rotations / 2 {
			command("rotate").OK()
			scout.Do("rotate").OK()
		}
	}()

	// A rotate that ran twice would show in the generation, whatever the log says.
	serial, err := pki.ParseSerial(scout.Status().Serial)
	rig.OK(t, err)
	log := scout.Stop().OK().Stderr
	runs, distinct := commandRun.FindAllStringSubmatch(log, -1), map[string]bool{}
	for _, run := range runs {
		distinct[run[1]] = true
	}
	t.Logf("%d commands over %d connections", answered.Load(), strings.Count(log, "msg=connected"))
	if len(runs) != int(answered.Load()) || len(distinct) != len(runs) || serial.Generation() != 1+rotations {
		t.Errorf("%d commands, %d runs, %d of them distinct, generation %d", answered.Load(), len(runs), len(distinct), serial.Generation())
	}
	if agent := hub.Agents()[0]; len(agent.Flags) > 0 {
		t.Errorf("the agent is flagged %v", agent.Flags)
	}
}
