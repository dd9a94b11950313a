package hardware

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/hosttest"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

// stepper is an attested host in the test's process, which does one check at a time.
type stepper struct {
	*hosttest.Host
	t    *testing.T
	hub  *programs.Hub
	chip *swtpm.TPM
	id   string
}

func newStepper(t *testing.T, mode string, edits ...func(*stepper)) *stepper {
	t.Parallel()
	maker := swtpm.NewMaker(t)
	s := &stepper{t: t, hub: programs.StartHub(t, "--tpm-roots", maker.RootsFile), chip: maker.Start()}
	settings := hosttest.Settings(t, s.hub.Invite("--require-tpm", "--allow-sealed"))
	settings.KeyStore, settings.RecoverByChip = s.chip.Store("pcrs=7", "mode="+mode), true
	s.Host = hosttest.New(t, settings)
	for _, edit := range edits {
		edit(s)
	}
	rig.Must(s.Restart().Enroll(t.Context()))
	s.id = string(s.Status().AgentID)
	return s
}

// check starts a new process, and has it check once.
func (s *stepper) check() error {
	rig.OK(s.t, s.Restart().Open(s.t.Context()))
	return s.Check(s.t.Context())
}

// waits returns the digest of the values that it has proven.
func (s *stepper) waits(reason lineage.ReturnReason) string {
	s.t.Helper()
	if err := s.check(); fault.CodeOf(err) != fault.ApprovalRequired {
		s.t.Fatalf("want it to wait, got %v", err)
	}
	request := awaitRequests(s.t, s.hub, &boundHost{id: s.id})[s.id]
	if request.Reason != reason {
		s.t.Fatalf("it waits for the reason %s, want %s", request.Reason, reason)
	}
	return request.Digest.String()
}

func (s *stepper) isBack() {
	s.t.Helper()
	rig.OK(s.t, s.check())
	link, err := s.Connect(s.t.Context())
	rig.OK(s.t, err)
	if link.Close(); string(s.Status().AgentID) != s.id {
		s.t.Fatalf("%s came back as %s", s.id, s.Status().AgentID)
	}
}

func (s *stepper) updateAndApprove() {
	s.t.Helper()
	s.chip.ExtendPCR(7)
	s.hub.Do("agent", "approve", "--pcrs", s.waits(lineage.PCRsChanged), "--for", "1h").OK()
}

func TestACrashAtAnyStepOfAReturnStrandsNobody(t *testing.T) {
	s := newStepper(t, "sealed")
	for step := 1; ; step++ {
		s.updateAndApprove()
		rig.OK(t, s.Restart().Open(t.Context()))
		disk := &faulty.Disk{FailAt: step, Manner: faulty.Killed}
		s.UseDisk(disk)
		_ = s.Check(t.Context())
		if s.isBack(); !disk.Struck() {
			if step < 10 {
				t.Fatalf("a return had only the steps %v", disk.Steps())
			}
			return
		}
	}
}

// losingDialer loses the reply to every return.
type losingDialer struct{ ports.HubDialer }

type losingClient struct {
	ports.EnrollClient
	ports.ReturnClient
}

func (d losingDialer) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	client := d.HubDialer.Dial(url, handshake)
	return losingClient{client, client.(ports.ReturnClient)}
}

var errLost = errors.New("the reply was lost")

func (c losingClient) Return(ctx context.Context, request message.ReturnRequest) (message.EnrollReply, error) {
	_, err := c.ReturnClient.Return(ctx, request)
	if err == nil {
		err = errLost
	}
	return message.EnrollReply{}, err
}

func TestALostReplyToAReturnStrandsNobody(t *testing.T) {
	s := newStepper(t, "native")
	loseReply := func() {
		working := s.Config.Hub
		s.Config.Hub = losingDialer{working}
		if err := s.check(); !errors.Is(err, errLost) {
			t.Fatalf("got %v", err)
		}
		s.Config.Hub = working
	}
	s.updateAndApprove()
	loseReply()
	s.chip.Restart() // the old firmware: its key works, and its certificate is revoked
	s.waits(lineage.OldKeyNotCurrent)
	s.hub.Do("agent", "approve", s.id, "--key", awaitRequests(t, s.hub, &boundHost{id: s.id})[s.id].Key.String()).OK()
	loseReply()
	s.isBack()
}

func TestARestoreEndsApprovalsAndStrandsNoHostThatWaits(t *testing.T) {
	var beforeEnrollment string
	backUp := func(hub *programs.Hub) string {
		file := filepath.Join(t.TempDir(), "hub.backup")
		hub.Do("backup", file).OK()
		return file
	}
	s := newStepper(t, "sealed", func(s *stepper) { beforeEnrollment = backUp(s.hub) })
	restore := func(file string) {
		s.hub.Kill()
		rig.OK(t, os.RemoveAll(s.hub.Dir))
		s.hub.Do("restore", file).OK()
		s.hub.Serve()
	}
	s.updateAndApprove()
	s.hub.Do("agent", "approve", s.id).OK()
	whileWaiting := backUp(s.hub)
	restore(whileWaiting)
	s.waits(lineage.PCRsChanged)
	s.hub.Do("agent", "approve", s.id).OK()
	s.isBack()

	restore(whileWaiting) // the Hub adopts the certificate of the return
	s.isBack()

	s.chip.ExtendPCR(7)
	restore(beforeEnrollment)
	s.waits(lineage.SelectionUnknown)
	s.hub.Do("agent", "approve", s.id).OK()
	s.isBack()
}

func TestASealedKeyWithoutItsSignatureComesBackAndIsReplacedInTime(t *testing.T) {
	s := newStepper(t, "sealed")
	dropSignature := func() {
		s.Crash()
		key := read(t, filepath.Join(s.Config.DataDir, "agent.key"))
		if !strings.Contains(key, "Object-Signature") {
			t.Fatal("the key has no signature")
		}
		write(t, s.Config.DataDir, "agent.key", regexp.MustCompile("Object-Signature.*\n").ReplaceAllString(key, ""))
	}
	dropSignature()
	s.isBack()
	dropSignature()
	s.chip.ExtendPCR(7)
	s.waits(lineage.OldKeyUnproven)
	s.hub.Do("agent", "approve", s.id).OK()
	s.isBack()
}

func TestAHostAsksOnlyIfItIsSetToAndItsTPMIsThere(t *testing.T) {
	s := newStepper(t, "native")
	s.chip.Stop()
	if err := s.check(); fault.CodeOf(err) != fault.DeviceUnavailable {
		t.Errorf("without its TPM, got %v", err)
	}
	s.chip.Restart()
	s.chip.ExtendPCR(7)
	s.Config.RecoverByChip = false
	if err := s.check(); fault.KindOf(err) != fault.KeyStore {
		t.Errorf("without the setting, got %v", err)
	}
	awaitRequests(t, s.hub)

	// A PCR can also change under a process that has already used its key.
	s.Config.RecoverByChip = true
	s.chip.Restart()
	s.isBack()
	s.chip.ExtendPCR(7)
	if err := s.Check(t.Context()); fault.CodeOf(err) != fault.ApprovalRequired {
		t.Errorf("with a key that was open, got %v", err)
	}
}

func TestAJoinedHostThatIsPrunedWhileItWaitsJoinsAgain(t *testing.T) {
	s := newStepper(t, "native", func(s *stepper) {
		info := programs.JSON[struct {
			Hash string `json:"ek_hash"`
		}](programs.NewScout(t).Do("tpm-info", "--json", in(s.chip.Store())))
		s.hub.Do("join", "add", "metal", "--tpm").OK()
		s.hub.Do("join", "allow", "metal", "--ek-hash", info.Hash).OK()
		s.Config.Token, s.Config.Join = "", "metal"
	})
	s.chip.ExtendPCR(7)
	s.waits(lineage.PCRsChanged)
	rig.Eventually(t, "the agent to be pruned", func() bool {
		s.hub.Do("agent", "prune", "--unseen", "1s").OK()
		return len(s.hub.Agents()) == 0
	})
	awaitRequests(t, s.hub)
	if rig.OK(t, s.check()); len(s.hub.Agents()) != 1 {
		t.Error("the host has not joined again")
	}
}
