package hardware

import (
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

func awaitHealthy(t *testing.T, scout *programs.Scout) {
	t.Helper()
	rig.Eventually(t, "Scout to be healthy", func() bool { return scout.Do("status", "--check").Exit == 0 })
}

func TestARunningScoutCarriesOnWhenItsDeviceIsBack(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	for _, name := range []string{"an absent TPM", "a removed token"} {
		t.Run(name, func(t *testing.T) {
			o, m := outages[name], newMachine(t)
			scout := scoutWith(t, m.token)
			scout.Enroll(hub.Invite(), "--key-store", m.store(o.kind)).OK()

			end := o.start(m)
			awaitWarning(t, scout.Run(), o.says[0])
			end()
			awaitHealthy(t, scout)

			end = o.start(m)
			refusesItsKey(t, scout, o.says...)
			scout.Do("status", "--check").Fails(fault.KeyStore, o.says...)
			end()
			awaitHealthy(t, scout) // with nobody asking it to sign
			scout.Do("rotate").OK()
			answers(hub, scout)
		})
	}
}

func TestAHubCarriesOnWhenItsDeviceIsBack(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"an absent TPM", "a removed token"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o, m := outages[name], newMachine(t)
			hub := hubWith(t, m.token).Init("--ca-key-store", m.store(o.kind), "--signer-key-store", m.store(o.kind))
			end := o.start(m)
			hub.Start().Wait().Fails(fault.KeyStore, o.says...)
			end()
			running, waiting, invitation := hub.Serve().Connect(), programs.NewScout(t), hub.Invite()

			end = o.start(m)
			waiting.Enroll(invitation).Fails(fault.Unreachable, "cannot sign")
			running.Do("rotate").Fails(fault.Unreachable, "cannot sign")
			answers(hub, running)
			rig.Eventually(t, "the Hub to name the fault", func() bool { return strings.Contains(hub.Log(), o.says[0]) })

			end()
			rig.Eventually(t, "the warning to end", func() bool { return strings.Contains(hub.Log(), "a warning has ended") })
			waiting.Enroll(invitation).OK()
			running.Do("rotate").OK()
		})
	}
}

func TestLostSessionsCostScoutAndHubOneLoginAndNoRequest(t *testing.T) {
	t.Parallel()
	hubToken, scoutToken := softhsm.New(t), softhsm.New(t)
	ofHub, ofScout := hubToken.Faulty(), scoutToken.Faulty()
	hub, scout := hubWith(t, hubToken).Init("--ca-key-store", string(ofHub.Store)).Serve(), scoutWith(t, scoutToken)
	scout.Enroll(hub.Invite(), in(ofScout.Store)).OK()
	answers(hub, scout.Run())
	for _, module := range []*softhsm.Faulty{ofHub, ofScout} {
		before := module.Logins()
		module.Inject(softhsm.LoseSessions)
		scout.Do("rotate").OK()
		if logins := module.Logins() - before; logins != 1 {
			t.Errorf("%d logins followed the loss", logins)
		}
	}
}

// The devices hang together, since each costs a whole time limit.
func TestDevicesThatHangTimeOutAndAreUsedAgain(t *testing.T) {
	t.Parallel()
	hubToken, scoutToken, chip := softhsm.New(t), softhsm.New(t), swtpm.StartBlank(t)
	ofHub, ofScout := hubToken.Faulty(), scoutToken.Faulty()
	hub, hungHub := programs.StartHub(t), hubWith(t, hubToken).Init("--ca-key-store", string(ofHub.Store)).Serve()
	withToken := scoutWith(t, scoutToken)
	withToken.Enroll(hub.Invite(), in(ofScout.Store)).OK()
	stopped, withTPM, ofHungHub := hub.Enroll(in(chip.Store())), hub.Connect(in(chip.Store())), hungHub.Enroll()
	answers(hub, withToken.Run())

	ends := []func(){chip.Hang(), ofScout.Inject(softhsm.Hang), ofHub.Inject(softhsm.Hang)}
	scouts := []*programs.Scout{ofHungHub, stopped, withTPM, withToken}
	var rotations []*programs.Process
	for _, scout := range scouts {
		rotations = append(rotations, scout.Command("rotate").Start(t))
	}
	rotations[0].Wait().Fails(fault.Unreachable, "cannot sign")
	for _, rotation := range rotations[1:] {
		rotation.Wait().Fails(fault.KeyStore, "timed out", "check the device")
	}

	for _, end := range ends {
		end()
	}
	for _, scout := range scouts {
		scout.Do("rotate").OK()
	}
	answers(hub, withTPM)
	answers(hub, withToken)
}
