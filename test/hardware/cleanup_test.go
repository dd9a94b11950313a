package hardware

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

// rotateOften finishes 200 rotations. Every tenth follows one that was killed at a random moment.
func rotateOften(t *testing.T, hub *programs.Hub, scout *programs.Scout, afterKill func()) {
	t.Helper()
	random, id := rand.New(rand.NewPCG(1, 2)), scout.Status().AgentID
	killed, took := 0, time.Duration(0)
	for round := 1; round <= 200; round++ {
		if round%10 == 0 {
			rotation := scout.Command("rotate").Start(t)
			time.Sleep(time.Duration(random.Float64() * float64(took)))
			if rotation.Kill(); rotation.Wait().Exit < 0 {
				killed++
				afterKill()
			}
		}
		start := time.Now()
		scout.Do("rotate").OK()
		took = time.Since(start)
	}
	if killed == 0 {
		t.Error("no rotation was interrupted")
	}
	if agent := hub.Agent(id); agent.Serial != scout.Status().Serial || len(agent.Flags) > 0 {
		t.Errorf("the Hub has %+v", agent)
	}
}

func TestManyInterruptedRotationsLeaveOneKeyOfOursAndEveryForeignKey(t *testing.T) {
	t.Parallel()
	hub, token := programs.StartHub(t), softhsm.New(t)
	token.Generate("EC:secp384r1", "payroll", "01")
	token.Generate("EC:prime256v1", "scout-lookalike-0123abcd", strings.Repeat("ab", 16))
	foreign := token.Objects()
	scout := scoutWith(t, token)
	scout.Enroll(hub.Invite(), in(token.Store())).OK()

	rotateOften(t, hub, scout, token.SaveTokenFile())
	left := token.Objects()
	if len(left) != len(foreign)+2 || slices.ContainsFunc(foreign, func(o softhsm.Object) bool { return !slices.Contains(left, o) }) {
		t.Errorf("the token held %+v, and now holds %+v", foreign, left)
	}
}

func TestManyInterruptedRotationsLeakNoTPMHandle(t *testing.T) {
	t.Parallel()
	hub, chip := programs.StartHub(t), swtpm.StartBlank(t)
	rotateOften(t, hub, hub.Enroll(in(chip.Store("pcrs=7"))), func() {})
	wantNoHandles(t, chip)
	if kept := chip.Tool("tpm2_getcap", "handles-persistent"); kept != "" {
		t.Errorf("the TPM keeps %s", kept)
	}
}

func TestCleanUpSparesEveryKeyInUseInASharedToken(t *testing.T) {
	t.Parallel()
	token := softhsm.New(t)
	store := string(token.Store())
	hub := hubWith(t, token).Init("--ca-key-store", store, "--signer-key-store", store).Serve()
	one, other := scoutWith(t, token), scoutWith(t, token)
	one.Enroll(hub.Invite(), in(token.Store())).OK()
	other.Enroll(hub.Invite(), in(token.Store())).OK()
	stillWork := func(t *testing.T, pairs int) {
		t.Helper()
		one.Do("rotate").OK()
		other.Do("rotate").OK()
		wantPairs(t, token, pairs)
	}
	stillWork(t, 4)

	// A copy of a directory gets its own identity, and another is reset.
	copyOf(t, one).Enroll(hub.Invite(), "--replace").OK()
	copyOf(t, one).Do("reset", "--yes").OK()
	stillWork(t, 5)

	// The same token goes by another URI.
	pin := write(t, t.TempDir(), "pin", softhsm.PIN)
	one.Do("rotate", in(ports.KeyStore(strings.Replace(store, token.PINFile, pin, 1)))).OK()
	stillWork(t, 5)

	// A person edits the key file.
	write(t, one.Dir, "agent.key", strings.Replace(read(t, one.File("agent.key")), "?", ";type=private?", 1)+"\r\n")
	answers(hub, one.Run())
	one.Stop().OK()
	stillWork(t, 5)

	other.Do("reset", "--yes").OK()
	wantPairs(t, token, 4)
	if _, err := os.Stat(other.File("agent.key")); err == nil {
		t.Error("reset left the key file")
	}
	one.Do("rotate").OK()
}
