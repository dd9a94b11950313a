package lineage

import (
	"cmp"
	"slices"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

const (
	// approvalLife is how long a host has to use an approval of its own.
	approvalLife = 7 * 24 * time.Hour
	// After freeChanges, a request changes once in each changeInterval. That bounds a chip's writes and audit events.
	freeChanges    = 10
	changeInterval = time.Hour
	// A request counts as a change of one that ended within this time.
	endedMemory = 24 * time.Hour
	// byChip takes the place of a token's digest in the record of a certificate. No token hashes to it.
	byChip Digest = "chip"
)

// ReturnReason says why a host waits. An approval of PCR values covers only PCRsChanged.
type ReturnReason string

// The reasons.
const (
	PCRsChanged      ReturnReason = "pcrs_changed"
	OldKeyUnproven   ReturnReason = "old_key_unproven"  // as after the TPM was cleared
	OldKeyNotCurrent ReturnReason = "old_key_ended"     // its certificate is revoked, retired or long expired
	SelectionUnknown ReturnReason = "selection_unknown" // the Hub knows of no PCRs that the old key is bound to
	SelectionDiffers ReturnReason = "selection_differs"
)

// ReturnRequest is a host's request to come back under a new key, for which it has proven the agent's chip.
type ReturnRequest struct {
	Key    pki.Fingerprint  `json:"key"`
	Sealed bool             `json:"sealed"`
	Digest attest.PCRDigest `json:"pcr_digest,omitzero"`
	Values attest.PCRValues `json:"pcr_values,omitempty"`
	Reason ReturnReason     `json:"reason"`
	// Serial is the agent's current certificate at the time. The request ends with it.
	// An ended request keeps only Changes, and has the time of its end in AskedAt.
	Serial  pki.Serial `json:"serial"`
	AskedAt time.Time  `json:"asked_at"`
	// Changes counts the requests that this one has replaced.
	Changes       int       `json:"changes"`
	ApprovedUntil time.Time `json:"approved_until,omitzero"`
}

// Approved reports whether the request has an approval of its own.
func (q ReturnRequest) Approved(now time.Time) bool {
	return inForce(q.ApprovedUntil.Add(-approvalLife), q.ApprovedUntil, now)
}

// CoveredBy reports whether an approval of PCR values lets the host back.
func (q ReturnRequest) CoveredBy(approvals PCRApprovals, now time.Time) bool {
	return q.Reason == PCRsChanged && approvals.cover(q.Digest, now)
}

// Waiting reports whether the agent has a request that still counts.
func (a Agent) Waiting() bool {
	return a.Return != nil && !a.Return.Key.IsZero() && a.Return.Serial == a.Current.Serial && !a.IsRevoked()
}

// ReturnAttempt is one try of a host to come back.
type ReturnAttempt struct {
	Proven attest.ProvenReturn
	// Old is the certificate that the host showed. No handshake has proven its key.
	Old PresentedCertificate
	// Selection is the last that the host gave while its key worked.
	Selection attest.PCRs
	Approvals PCRApprovals
}

// ErrAwaitsApproval is the answer to a request that is on record. The change must be stored with it.
var ErrAwaitsApproval error = fault.Denied.Errorf("this host has proven its TPM, and waits for an operator to approve its new key").
	Code(fault.ApprovalRequired).Hint("on the Hub, see `scout-hub agent requests`; or boot the earlier firmware")

// Return recovers the agent if that is approved, and otherwise records the request.
func (r *AgentRecord) Return(attempt ReturnAttempt, req IssueRequest, now time.Time) (Certificate, error) {
	proven := attempt.Proven
	// A restore may have lost the certificate. Without its key, it is adopted only if nothing else names the chip.
	if r.find(pki.SerialOf(attempt.Old.Certificate)) == nil && (proven.HoldsOldKey || r.Agent.Chip != proven.Chip) {
		if err := r.adopt(attempt.Old, now); err != nil && fault.KindOf(err) != fault.Denied {
			return Certificate{}, err // after a refusal, the stored chip decides
		}
		if len(r.change.Added) > 0 {
			attempt.Selection = 0 // it was that of an earlier key
		}
	}
	_, wasSealed := attest.ChipNamedBy(attempt.Old.Certificate)
	switch {
	case r.Agent.IsRevoked() && r.Agent.Chip.IsZero(): // pruning or unbarring forgot its chip, and a joined host must hear this to join again
		return Certificate{}, r.checkNotRevoked()
	case r.Agent.Chip.IsZero() || r.Agent.Chip != proven.Chip || req.Key != proven.Key:
		return Certificate{}, fault.Denied.Errorf("no agent of that id is known by this TPM and key").Code(fault.AttestationFailed).
			Hint(recoverHint, r.Agent.ID)
	case r.Agent.IsRevoked():
		return Certificate{}, r.checkNotRevoked()
	case proven.Sealed && (r.Agent.KeyMadeInTPM() || !wasSealed): // the Hub may not have seen the old key in use
		return Certificate{}, attest.ErrSealed
	}
	req.Token, req.PCRs = byChip, proven.Values.Selection()
	generation := r.Agent.recoveryGeneration(now)
	// A repeat needs no approval, or a lost reply would strand the host.
	if repeated, fresh := r.findRepeat(req, now); fresh != nil {
		return *fresh, nil
	} else if repeated {
		return r.issue(req, generation, "agent.recover", "a repeated request by its TPM", now)
	}

	request := ReturnRequest{
		Key: proven.Key, Sealed: proven.Sealed, Digest: proven.Digest, Values: proven.Values,
		Reason: r.reasonFor(attempt, now), Serial: r.Agent.Current.Serial, AskedAt: now.UTC(),
	}
	var basis string
	var ended *ReturnRequest
	switch {
	case r.Agent.Waiting() && r.Agent.Return.isFor(request) && r.Agent.Return.Approved(now):
		basis = "the approval of the key " + request.Key.String()
	case request.CoveredBy(attempt.Approvals, now):
		// A host can repeat this at will, like a rotation. The old certificate was admitted, so it is on record.
		if err := r.checkLimit(*r.find(pki.SerialOf(attempt.Old.Certificate)), req, now); err != nil {
			return Certificate{}, err
		}
		basis = "the approval of the PCR values " + request.Digest.String()
		// An operator may have listed the request, and not know that it is over. The next must not pass for it.
		ended = &ReturnRequest{AskedAt: now.UTC()}
	default:
		return Certificate{}, r.wait(request, req.From, now)
	}
	if err := r.updateProfile(req.Profile); err != nil {
		return Certificate{}, err
	}
	r.revokeCertificates(now)
	r.Agent.Return, r.Agent.Sealed, r.Agent.Floor = ended, proven.Sealed, generation
	return r.issue(req, generation, "agent.recover", basis, now)
}

func (q ReturnRequest) isFor(other ReturnRequest) bool {
	return q.Key == other.Key && q.Sealed == other.Sealed && q.Digest == other.Digest
}

func (r *AgentRecord) reasonFor(attempt ReturnAttempt, now time.Time) ReturnReason {
	// A trial on a copy shows whether the old certificate would still be admitted.
	trial := AgentRecord{Agent: r.Agent, Certificates: slices.Clone(r.Certificates)}
	switch {
	case !attempt.Proven.HoldsOldKey:
		return OldKeyUnproven
	case r.find(pki.SerialOf(attempt.Old.Certificate)) == nil || trial.Admit(attempt.Old, now) != nil:
		return OldKeyNotCurrent
	case attempt.Selection == 0:
		return SelectionUnknown
	case attempt.Selection != attempt.Proven.Values.Selection():
		return SelectionDiffers
	}
	return PCRsChanged
}

// wait records a request in place of any other. A repeat writes nothing.
func (r *AgentRecord) wait(request ReturnRequest, from audit.Origin, now time.Time) error {
	if before := r.Agent.Return; r.Agent.Waiting() || before != nil && now.Sub(before.AskedAt).Abs() < endedMemory {
		if r.Agent.Waiting() && before.isFor(request) && before.Reason == request.Reason {
			return ErrAwaitsApproval
		}
		if since := now.Sub(before.AskedAt); before.Changes >= freeChanges && since.Abs() < changeInterval {
			return fault.Denied.Errorf("this host has changed its request %d times, and may do so once an hour", before.Changes).
				Code(fault.Throttled).Hint("Scout asks again by itself; or "+recoverHint, r.Agent.ID)
		}
		request.Changes = before.Changes + 1
	}
	r.Agent.Return = &request
	r.audit(from.Did("agent.request", now, "%s: asks to come back with the key %s, bound to the PCR values %s",
		request.Reason, request.Key, cmp.Or(request.Digest.String(), "none")))
	return ErrAwaitsApproval
}

// ApproveReturn approves the request on record. Once a request has replaced another, the operator must name the key,
// since it may not be the one that they looked at.
func (r *AgentRecord) ApproveReturn(key pki.Fingerprint, by audit.Origin, now time.Time) error {
	const look = "look at `scout-hub agent requests`"
	switch {
	case !r.Agent.Waiting():
		return fault.Usage.Errorf("the agent %s is not waiting to come back", r.Agent.ID).Code(fault.Conflict).Hint(look)
	case key.IsZero() && r.Agent.Return.Changes > 0:
		return fault.Usage.Errorf("the agent %s has changed its request", r.Agent.ID).Code(fault.Conflict).
			Hint(look + ", and name the key that it lists with --key")
	case !key.IsZero() && key != r.Agent.Return.Key:
		return fault.Usage.Errorf("the agent %s asks for another key", r.Agent.ID).Code(fault.Conflict).Hint(look + " again")
	}
	approved := *r.Agent.Return
	approved.ApprovedUntil = now.Add(approvalLife).UTC()
	r.Agent.Return = &approved
	r.audit(by.Did("agent.approve", now, "may come back with the key %s", approved.Key))
	return nil
}

// withdrawReturn ends a request, with any approval, once the agent has used a key that works. The count of changes
// stays, or a withdrawal would hide a swap from the operator and lift the bound.
func (r *AgentRecord) withdrawReturn(from audit.Origin, now time.Time) {
	if request := r.Agent.Return; request != nil && !request.Key.IsZero() {
		r.Agent.Return = &ReturnRequest{Changes: request.Changes, AskedAt: now.UTC()}
		r.audit(from.Did("agent.withdraw", now, "its key works, which ends the request for the key %s", request.Key))
	}
}
