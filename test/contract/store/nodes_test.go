package store

import (
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func TestNodesAndTheFirstSchema(t *testing.T) {
	t.Parallel()
	for name, kind := range sorts(t) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, db := t.Context(), kind(t)
			old := db.open().fill()
			ok(t, db.exec(`UPDATE agents SET sealed = FALSE, pcrs = 0; UPDATE tokens SET allow_sealed = FALSE, no_ek_cert = FALSE`))
			before := old.contents()
			ok(t, db.exec(`ALTER TABLE agents DROP COLUMN sealed; ALTER TABLE agents DROP COLUMN pcrs;
				ALTER TABLE tokens DROP COLUMN allow_sealed; ALTER TABLE tokens DROP COLUMN no_ek_cert`))
			ok(t, db.exec(`ALTER TABLE nodes DROP COLUMN feature_level; DROP INDEX agents_revoked_below; DROP INDEX certificates_ended;
				ALTER TABLE agents DROP COLUMN flags; ALTER TABLE agents DROP COLUMN revoked_below; ALTER TABLE agents DROP COLUMN revoked_below_at;
				ALTER TABLE changes DROP COLUMN retention_clock; DROP TABLE workload_certificates;
				DROP INDEX agents_assigned; ALTER TABLE agents DROP COLUMN assignment; ALTER TABLE agents DROP COLUMN assigned_change;
				DROP INDEX agents_by_chip; DROP INDEX agents_by_instance; ALTER TABLE agents DROP COLUMN instance; ALTER TABLE agents DROP COLUMN join_rule;
				ALTER TABLE agents DROP COLUMN contact_at; ALTER TABLE changes DROP COLUMN running_since; ALTER TABLE changes DROP COLUMN running_at;
				DROP INDEX agents_returning; ALTER TABLE agents DROP COLUMN return_request;
				DROP TABLE sessions; DROP TABLE used_id_tokens; ALTER TABLE nodes DROP COLUMN warnings; DROP INDEX events_untold;
				ALTER TABLE events DROP COLUMN told; ALTER TABLE events DROP COLUMN first_seq; ALTER TABLE events DROP COLUMN actor_name;
				DELETE FROM migrations WHERE version > 1`))
			export := old.export()
			if !strings.HasPrefix(export, `{"schema":1,`) || strings.Contains(export, `"seq"`) { // the first release would refuse that column
				t.Fatalf("the export begins %.20s", export)
			}
			restored := kind(t).open()
			ok(t, restored.Import(ctx, strings.NewReader(export)))
			s := db.open()
			same(t, "the migrated contents", s.contents(), before)
			same(t, "the imported contents", restored.contents(), before.restored())
			for _, upgraded := range []store{s, restored} {
				same(t, "the retention time of a clock that is ahead", rig.Must(upgraded.RetentionTime(ctx, hours(9600))), epoch.Add(ports.RetentionLead))
			}

			// The first release names no level.
			ok(t, db.exec(`INSERT INTO nodes (id, name, seen_at, keys, serials) VALUES ('2', 'old', 0, 'null', 'null')`))
			upgraded := ports.Node{ID: "1", SeenAt: hours(1), FeatureLevel: 7}
			ok(t, s.Announce(ctx, upgraded))
			silent := ports.Node{ID: "2", Name: "old", SeenAt: time.UnixMilli(0).UTC()}
			same(t, "the nodes", rig.Must(s.Nodes(ctx)), []ports.Node{upgraded, silent})

			ok(t, s.RemoveNode(ctx, ports.Node{ID: "1", SeenAt: epoch}))
			ok(t, s.RemoveNode(ctx, silent))
			same(t, "those that announced themselves again", rig.Must(s.Nodes(ctx)), []ports.Node{upgraded})
		})
	}
}
