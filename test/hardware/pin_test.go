package hardware

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

const wrongPIN = "not-the-pin"

// sendsOnce runs commands that each need the token, as a service manager and a person would.
func sendsOnce(t *testing.T, module *softhsm.Faulty, commands ...programs.Command) {
	t.Helper()
	before := module.Logins()
	for _, command := range slices.Repeat(commands, 3) {
		if result := command.Run(t).Fails(fault.KeyStore, "rejected the PIN"); strings.Contains(result.Stdout+result.Stderr, wrongPIN) {
			t.Error("the PIN was printed")
		}
	}
	if sent := module.Logins() - before; sent != 1 {
		t.Errorf("the wrong PIN was sent %d times", sent)
	}
}

func TestARejectedPINIsSentOnceHoweverOftenScoutIsRestarted(t *testing.T) {
	t.Parallel()
	hub, token := programs.StartHub(t), softhsm.New(t)
	module, scout := token.Faulty(), scoutWith(t, token)
	run := scout.Command(append([]string{"run", in(module.Store)}, hub.Invite().Flags()...)...)

	token.WritePIN(wrongPIN)
	sendsOnce(t, module, run)
	token.WritePIN(softhsm.PIN)
	scout.Do(append([]string{"enroll"}, run.Args[2:]...)...).OK()

	token.WritePIN(wrongPIN)
	sendsOnce(t, module, run, scout.Command("rotate"), scout.Command("doctor"))
	notes, _ := filepath.Glob(scout.File(".pin-rejected-*"))
	if len(notes) != 1 || strings.Contains(read(t, notes[0]), wrongPIN) {
		t.Errorf("want one note without the PIN, got %v", notes)
	}

	// The token was wrong and the file right: saving it as it is asks for another try.
	token.Tool("--change-pin", "--new-pin", wrongPIN)
	token.WritePIN(wrongPIN)
	answers(hub, scout.Run())
}

func TestARejectedPINIsSentOnceHoweverOftenTheHubIsRestarted(t *testing.T) {
	t.Parallel()
	token := softhsm.New(t)
	module, hub := token.Faulty(), hubWith(t, token)
	stores := []string{"--ca-key-store", string(module.Store), "--signer-key-store", string(module.Store)}
	serve := []string{"serve", "--enroll-addr", hub.EnrollAddr, "--nats-addr", hub.NATSAddr, "--pki-addr", hub.PKIAddr, "--admin-addr", hub.AdminAddr}

	token.WritePIN(wrongPIN)
	sendsOnce(t, module, hub.Command(slices.Concat(serve, stores, []string{"--generate", "--host", "127.0.0.1"})...))
	token.WritePIN(softhsm.PIN)
	hub.Init(stores...)

	token.WritePIN(wrongPIN)
	sendsOnce(t, module, hub.Command(serve...))
	token.WritePIN(softhsm.PIN)
	hub.Serve().Enroll()
}

func TestATokensLastTryIsNeverUsed(t *testing.T) {
	t.Parallel()
	hub, token := programs.StartHub(t), softhsm.New(t)
	module, scout := token.Faulty(), scoutWith(t, token)
	scout.Enroll(hub.Invite(), in(module.Store)).OK()
	before := module.Logins()
	module.Inject(softhsm.FinalTry)
	for _, command := range []string{"run", "rotate", "doctor"} {
		scout.Do(command).Fails(fault.KeyStore, "one try", "log in once by hand")
	}
	if sent := module.Logins() - before; sent != 0 {
		t.Errorf("%d PINs were sent", sent)
	}
}
