package lineage

import (
	"slices"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
)

const (
	maxPCRApprovals    = 256
	longestPCRApproval = span.Span(90 * 24 * time.Hour)
	// approvalSkew is how far the approving Hub's clock may have been ahead of this one.
	approvalSkew = time.Hour
)

// inForce is false before an approval was given, so that a clock that was ahead does not lengthen it.
func inForce(given, until, now time.Time) bool {
	return now.Before(until) && given.Sub(now) <= approvalSkew
}

// PCRApproval lets back every host that proves these values, its old key and its old selection.
type PCRApproval struct {
	Digest attest.PCRDigest `json:"pcr_digest"`
	By     audit.Actor      `json:"approved_by"`
	At     time.Time        `json:"approved_at"`
	Until  time.Time        `json:"until"`
}

// PCRApprovals are those of a deployment. Some may have ended.
type PCRApprovals []PCRApproval

func (all PCRApprovals) cover(digest attest.PCRDigest, now time.Time) bool {
	return slices.ContainsFunc(all, func(a PCRApproval) bool { return a.Digest == digest && inForce(a.At, a.Until, now) })
}

// InForce leaves out those that have ended.
func (all PCRApprovals) InForce(now time.Time) PCRApprovals {
	return slices.DeleteFunc(append(PCRApprovals{}, all...), func(a PCRApproval) bool { return !inForce(a.At, a.Until, now) })
}

func (all PCRApprovals) without(digest attest.PCRDigest, now time.Time) PCRApprovals {
	return slices.DeleteFunc(all.InForce(now), func(a PCRApproval) bool { return a.Digest == digest })
}

// Approve adds an approval, in place of any for the same values.
func (all *PCRApprovals) Approve(digest attest.PCRDigest, life span.Span, by audit.Origin, now time.Time) (audit.Event, error) {
	others := all.without(digest, now)
	switch {
	case digest.IsZero() || life <= 0 || life > longestPCRApproval:
		return audit.Event{}, fault.Usage.Errorf("an approval of PCR values needs their digest, and a time of at most %s", longestPCRApproval).
			Code(fault.Malformed).Hint("give --pcrs DIGEST --for 7d")
	case len(others) >= maxPCRApprovals:
		return audit.Event{}, fault.Usage.Errorf("%d sets of PCR values are approved, which is the limit", len(others)).
			Code(fault.Conflict).Hint("end one with --pcrs DIGEST --cancel")
	}
	at := now.UTC().Truncate(time.Millisecond)
	until := at.Add(life.Duration())
	others = append(others, PCRApproval{Digest: digest, By: by.Actor, At: at, Until: until})
	*all = others
	return by.Did("pcrs.approve", now, "%s, until %s", digest, until.Format(time.RFC3339)), nil
}

// Cancel ends an approval. The hosts that it let back stay.
func (all *PCRApprovals) Cancel(digest attest.PCRDigest, by audit.Origin, now time.Time) (audit.Event, error) {
	if !all.cover(digest, now) {
		return audit.Event{}, fault.Usage.Errorf("those PCR values are not approved").Code(fault.NotFound).
			Hint("`scout-hub agent requests` lists the approvals")
	}
	*all = all.without(digest, now)
	return by.Did("pcrs.cancel", now, "%s", digest), nil
}
