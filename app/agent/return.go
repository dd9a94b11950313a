package agent

import (
	"cmp"
	"context"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// ReturnPending is the warning of a host that has asked to come back by its TPM, or cannot ask.
const ReturnPending message.WarningCode = "return_pending"

const returnSlot ports.KeySlot = "return"

// mayReturn reports whether the host is set to come back by its TPM, and the Hub knows that TPM.
func (k *keeper) mayReturn(id *verifiedIdentity) bool {
	chip, _ := attest.ChipNamedBy(id.Cert)
	return k.cfg.RecoverByChip && !chip.IsZero()
}

// returnByChip follows a check, and returns the check's error unless the key is lost. It deletes nothing, so the old
// key works again if the old firmware boots. The caller is writing.
func (k *keeper) returnByChip(ctx context.Context, checkErr error) error {
	id := k.settled()
	if id == nil || !k.mayReturn(id) {
		return checkErr
	}
	if !k.keyIsLost(ctx, id, checkErr) {
		k.health.record(ReturnPending, nil)
		return checkErr
	}
	err := k.joinAgain(ctx, id, k.askToReturn(ctx, id))
	k.health.record(ReturnPending, err)
	return err
}

func (k *keeper) keyIsLost(ctx context.Context, id *verifiedIdentity, checkErr error) bool {
	// The Hub granted a return, its reply was lost, and then the old firmware booted. Once the old certificate has
	// expired and is deleted, the Hub calls it retired.
	if code := fault.CodeOf(checkErr); code == fault.CertificateRevoked || code == fault.CertificateRetired {
		pending, err := k.cfg.Dir.Pending(returnSlot)
		return err == nil && pending.Ref != nil
	}
	if fault.KindOf(checkErr) != fault.KeyStore {
		return false
	}
	_, err := k.cfg.Keys.Open(ctx, id.Key)
	return fault.KindOf(err) == fault.KeyStore && fault.CodeOf(err) != fault.DeviceUnavailable
}

func (k *keeper) askToReturn(ctx context.Context, id *verifiedIdentity) error {
	state := id.State
	state.Pins = policy.Pins{CA: id.Chain.Pin(), Signer: cmp.Or(state.Signer, k.cfg.Pins.Signer)}
	conn, err := dialHub(ctx, k.cfg, state, nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.moveToNewCA(ctx); err != nil {
		return err
	}
	key, _, err := k.keys.pendingKey(ctx, returnSlot, id.location.Store)
	if err != nil {
		return err
	}
	return k.obtainBy(ctx, conn, key, func(request message.EnrollRequest) (message.EnrollReply, error) {
		reply, err := askAny(ctx, conn, func() (message.EnrollReply, error) { return proveReturn(ctx, conn, id, key, request) })
		if err != nil {
			return reply, err
		}
		conn.as = id // as in a rotation, the reply may neither change the agent nor bring an older policy
		// The Hub has revoked the workloads' certificates too.
		k.workloads.Forget()
		return reply, k.deleteWorkloads(nil, id)
	})
}

func proveReturn(ctx context.Context, conn *hubConn, id *verifiedIdentity, key ports.Key, request message.EnrollRequest) (none message.EnrollReply, _ error) {
	client, canAsk := conn.EnrollClient.(ports.ReturnClient)
	prover, canProve := key.(ports.ReturnProver)
	if !canAsk || !canProve {
		return none, fault.Internal.Errorf("this Scout cannot come back by its TPM")
	}
	chip, _ := attest.ChipNamedBy(id.Cert)
	claim, answerer, err := prover.ClaimReturn(ctx, chip, id.Key)
	if err != nil {
		return none, err
	}
	claim.Certificate = id.Cert.Raw
	challenge, err := client.ChallengeReturn(ctx, claim)
	if fault.CodeOf(err) == fault.NotFound {
		return none, fault.Unreachable.Errorf("this Hub cannot let a host back by its TPM").Hint("upgrade the Hub, or use a recovery token")
	} else if err != nil {
		return none, err
	}
	answer, err := answerer(ctx, challenge)
	if err != nil {
		return none, err
	}
	return client.Return(ctx, message.ReturnRequest{
		Claim: claim, Answer: answer, CSR: request.CSR, Hostname: request.Hostname, Location: request.Location, Labels: request.Labels,
	})
}
