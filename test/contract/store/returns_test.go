package store

import (
	"strings"
	"testing"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func requestsToReturnAreListedAndEndWithARestore(t *testing.T, db *database) {
	ctx, s := t.Context(), db.open()
	asking := func(c *lineage.Change) {
		values := attest.PCRValues{7: strings.Repeat("ab", 32)}
		c.Agent.Return = &lineage.ReturnRequest{
			Key: fingerprint(), Digest: rig.Must(values.Digest()), Values: values, Reason: lineage.PCRsChanged,
			Serial: c.Agent.Current.Serial, AskedAt: epoch, ApprovedUntil: hours(1),
		}
	}
	waiting := s.enroll("waiting", asking)
	s.enroll("healthy")
	s.enroll("revoked", asking, func(c *lineage.Change) { c.Agent.RevokedAt = epoch })
	s.enroll("recovered", asking, func(c *lineage.Change) { c.Agent.Return.Serial = certificate(lineage.Revoked).Serial })
	same(t, "those that wait", all(s.Returning(ctx)), []lineage.Agent{waiting})
	same(t, "the reason", s.family("waiting", waiting.Current.Serial).Agent.Return.Reason, lineage.PCRsChanged)
	ok(t, s.PutDocument(ctx, ports.PCRApprovalsDocument, ports.Document{Body: []byte("{}")}))

	for name, kind := range sorts(t) {
		restored := kind(t).open()
		ok(t, restored.Import(ctx, strings.NewReader(s.export())))
		same(t, "the requests in "+name, len(all(restored.Returning(ctx))), 0)
		same(t, "the approvals' version in "+name, rig.Must(restored.Document(ctx, ports.PCRApprovalsDocument)).Version, 0)
	}
}
