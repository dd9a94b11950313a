package lineage

import (
	"crypto/x509"
	"fmt"
	"testing"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
)

func TestApprovalsOfPCRValuesAreBoundedInTimeAndNumber(t *testing.T) {
	var all PCRApprovals
	now, hour := time.Unix(1e9, 0), span.Span(time.Hour)
	approve := func(n int, life span.Span) error {
		digest, _ := attest.ParsePCRDigest(fmt.Sprintf("%064x", n)) // 0 gives the zero digest
		_, err := all.Approve(digest, life, audit.Origin{}, now)
		return err
	}
	if approve(0, hour) == nil || approve(1, 0) == nil || approve(1, longestPCRApproval+hour) == nil || len(all) > 0 {
		t.Fatal("an approval without a digest or a usable time was taken")
	}
	for n := 1; n <= maxPCRApprovals; n++ {
		if err := approve(n, hour); err != nil {
			t.Fatal(err)
		}
	}
	if approve(maxPCRApprovals+1, hour) == nil || approve(1, 2*hour) != nil {
		t.Error("at the limit, a new approval must fail and a renewal must not")
	}
	now = now.Add(time.Hour)
	if err := approve(maxPCRApprovals+1, hour); err != nil || len(all) != 2 {
		t.Errorf("%d approvals are kept once most have ended: %v", len(all), err)
	}
}

func TestAClockThatWasAheadLengthensNoApproval(t *testing.T) {
	now := time.Unix(1e9, 0)
	digest, _ := attest.ParsePCRDigest(fmt.Sprintf("%064x", 1))
	for ahead, want := range map[time.Duration]bool{10 * time.Minute: true, 30 * 24 * time.Hour: false} {
		var all PCRApprovals
		if _, err := all.Approve(digest, span.Span(time.Hour), audit.Origin{}, now.Add(ahead)); err != nil {
			t.Fatal(err)
		}
		record := AgentRecord{Agent: Agent{Return: &ReturnRequest{Key: pki.CertificateFingerprint(&x509.Certificate{})}}}
		if err := record.ApproveReturn(pki.Fingerprint{}, audit.Origin{}, now.Add(ahead)); err != nil {
			t.Fatal(err)
		}
		if values, own := all.cover(digest, now), record.Agent.Return.Approved(now); values != want || own != want {
			t.Errorf("given %s ahead, the approval of values holds: %t, and the host's own: %t", ahead, values, own)
		}
	}
}
