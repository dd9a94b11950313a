package joining

import (
	"testing"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
	"cyphers.example/scout/test/rig/swtpm"
)

func TestAChipThatEnrolledWithATokenIsAnInstanceToo(t *testing.T) {
	onBothDatabases(t, func(t *testing.T, s *site) {
		chip, ctx := swtpm.StartBlank(t), t.Context()
		hash := hashOf(t, chip)
		key := rig.Must(s.Keys.Create(ctx, chip.Store(), ""))
		request := hubtest.Request(s.Token(enrollment.TokenRequest{RequireTPM: new(true), Chip: hash, NoEKCert: true}), "", key)
		for attester, err := range key.(ports.ChipProver).Attesters(ctx, ports.EKChoice{}) {
			rig.OK(t, err)
			ask := message.AttestRequest{Token: request.Token, Evidence: rig.Must(attester.Evidence(ctx))}
			request.Proof = rig.Must(attester.Answer(ctx, rig.Must(s.Enrollment.Challenge(ctx, enrollment.Peer{}, ask))))
			break
		}
		id := rig.Must(s.Ask(enrollment.Peer{}, request)).AgentID
		s.AddJoinRule(join.Rule{Name: "metal", TPM: true})
		s.allow(join.ListedChip{Chip: hash})
		another := func() error { return errOf(s.metalHost(chip.Store()).Enroll(ctx)) }

		s.refused("a second key", another)
		s.RevokeAgent(id)
		s.refused("is barred", another)
		s.prune()
		s.backUp()()
		s.refused("is barred", another)
		if bars := rig.Must(s.Joining.Bars(ctx)); len(bars) != 1 || bars[0].Agent != id || string(bars[0].Instance) != hash.Hex() {
			t.Fatalf("the bars are %+v", bars)
		}
		rig.Must(s.Joining.Unbar(ctx, setup.Operator, hash.String()))
		rig.OK(t, another())

		s.prune() // an agent that was never revoked leaves no bar
		rig.OK(t, another())
	})
}
