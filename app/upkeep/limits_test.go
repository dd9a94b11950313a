package upkeep

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/settings"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

func TestTheLimitWaitsForEveryHubAndStaysOutOfTheReleasedDocument(t *testing.T) {
	store, ctx := newStore(t), t.Context()
	rig.OK(t, store.Announce(ctx, ports.Node{ID: "older", SeenAt: time.Now()}))
	hubs := &cluster.Hubs{Store: store, Now: time.Now, Self: func() ports.Node { return ports.Node{ID: "self", FeatureLevel: cluster.Level} }}
	s := rig.Must(Open(ctx, Config{Store: store, Now: time.Now, Hubs: hubs, GivenMaxCertificates: 50}))
	both := Changes{Times: Values{"token_ttl": day}, MaxCertificates: 7}
	if got, err := s.Change(ctx, alice, both); fault.CodeOf(err) != fault.Conflict || got != settings.Defaults() || len(s.Warnings()) != 1 {
		t.Fatalf("beside an older Hub: %+v, %v, %v", got, err, s.Warnings())
	}

	rig.OK(t, store.Leave(ctx, "older"))
	rig.OK(t, s.seedLimits(ctx))
	if got, err := s.Change(ctx, alice, Changes{Times: Values{"token_ttl": 0}, MaxCertificates: 7}); err == nil || got.MaxCertificates != 50 {
		t.Fatalf("with a bad time: %+v, %v", got, err)
	}
	rig.Must(s.Change(ctx, alice, both))
	if got := rig.Must(Open(ctx, s.config)); got.Settings().MaxCertificates != 7 || got.Settings().TokenTTL != day || len(got.Warnings()) != 1 {
		t.Errorf("after a restart: %+v, %v", got.Settings(), got.Warnings())
	}
	if body := string(rig.Must(store.Document(ctx, "settings")).Body); strings.Contains(body, "max_cert") {
		t.Errorf("the settings' document is %s", body)
	}
	if got := details(t, s, "settings.set"); !slices.Equal(got[:2], []string{"max_certificates from 1000 to 50", "max_certificates from 50 to 7"}) {
		t.Errorf("audited %q", got)
	}
}

func TestChangesAreOneJSONObject(t *testing.T) {
	const good = `{"max_certificates":7,"token_ttl":"1d"}`
	var changes Changes
	rig.OK(t, json.Unmarshal([]byte(good), &changes))
	if got := string(rig.Must(json.Marshal(changes))); got != good {
		t.Errorf("got %s", got)
	}
	for _, bad := range []string{"0", "1", "-5", "2.5", `"1d"`, "null", "1000001"} {
		if err := json.Unmarshal([]byte(`{"max_certificates":`+bad+`}`), &changes); fault.KindOf(err) != fault.Usage {
			t.Errorf("%s: %v", bad, err)
		}
	}
}
