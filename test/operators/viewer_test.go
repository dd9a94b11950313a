package operators

import (
	"errors"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"cyphers.example/scout/test/rig"
)

func TestAViewerFollowsHeartbeatsPublishesNothingAndIsCutOffOnRemoval(t *testing.T) {
	t.Parallel()
	h := startHub(t)
	h.addUser("grafana", "viewer")
	refusals := make(chan error, 8)
	viewer := rig.Must(h.subscriber(remoteIP(t), "grafana", password, nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err })))
	heartbeats := rig.Must(viewer.SubscribeSync("scout.*.heartbeat"))
	if err := viewer.FlushTimeout(rig.Timeout); err != nil {
		t.Fatal(err)
	}
	id := h.Connect().Status().AgentID
	if beat := rig.Must(heartbeats.NextMsg(rig.Timeout)); beat.Subject != "scout."+id+".heartbeat" || !strings.Contains(string(beat.Data), "key_store") {
		t.Errorf("%s: %s", beat.Subject, beat.Data)
	}

	for _, subject := range []string{"scout." + id + ".heartbeat", "scout." + id + ".command", "fleet.policy", "anything"} {
		if err := viewer.Publish(subject, []byte("{}")); err != nil {
			t.Fatal(err)
		}
		rig.Eventually(t, "a refusal of "+subject, func() bool { return len(refusals) > 0 })
		if err := <-refusals; !errors.Is(err, nats.ErrPermissionViolation) {
			t.Errorf("publishing on %s: %v", subject, err)
		}
	}

	h.Do("user", "remove", "grafana").OK()
	rig.Eventually(t, "the viewer to be cut off", viewer.IsClosed)
	h.wantRole("", remoteIP(t), "grafana", password)
}
