package agent

import (
	"cmp"
	"context"
	"iter"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

// enrollWithProof repeats a request for which the Hub has demanded a TPM's proof. It tries each of the chip's
// endorsement keys, since the Hub may trust or list only one.
func (k *keeper) enrollWithProof(ctx context.Context, conn *hubConn, request message.EnrollRequest, key ports.Key, demand error) (message.EnrollReply, error) {
	choice := ports.EKChoice{Supplied: k.cfg.EKCertificates}
	if conn.as != nil {
		choice.Known, _ = attest.ChipNamedBy(conn.as.Cert)
	}
	var firstRefusal error
	for attester, err := range attesters(ctx, key, choice) {
		var reply message.EnrollReply
		if err == nil {
			request.Proof, err = prove(ctx, conn, request, attester)
		}
		if err == nil {
			reply, err = conn.Enroll(ctx, request)
		}
		if code := fault.CodeOf(err); code != fault.AttestationFailed && code != fault.JoinRefused {
			return reply, err
		}
		firstRefusal = cmp.Or(firstRefusal, err)
	}
	if firstRefusal != nil {
		return message.EnrollReply{}, firstRefusal
	}
	return message.EnrollReply{}, fault.Denied.Errorf("%w", demand).Hint("use `--key-store tpm`; `scout tpm-info` shows what this host's chip can do")
}

// attesters is empty for a key that no TPM holds.
func attesters(ctx context.Context, key ports.Key, choice ports.EKChoice) iter.Seq2[ports.Attester, error] {
	if prover, ok := key.(ports.ChipProver); ok {
		return prover.Attesters(ctx, choice)
	}
	return func(yield func(ports.Attester, error) bool) {
		if attester, ok := key.(ports.Attester); ok {
			yield(attester, nil)
		}
	}
}

func prove(ctx context.Context, conn *hubConn, request message.EnrollRequest, attester ports.Attester) (attest.Proof, error) {
	evidence, err := attester.Evidence(ctx)
	if err != nil {
		return "", err
	}
	challenge, err := conn.Challenge(ctx, message.AttestRequest{Token: request.Token, Evidence: evidence})
	if err != nil {
		return "", err
	}
	return attester.Answer(ctx, challenge)
}
