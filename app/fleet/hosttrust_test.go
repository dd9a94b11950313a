package fleet

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
)

// exportingFleet is a Hub of two cores, with a clock that only tick moves. It records what each host was sent.
type exportingFleet struct {
	ports.Bus
	service *Service
	now     time.Time
	offer   hosttrust.Offer
	wanted  bool
	sent    map[identity.AgentID]hosttrust.Offer
}

func (f *exportingFleet) Want()                            { f.wanted = true }
func (f *exportingFleet) Cached() (hosttrust.Offer, error) { return f.offer, nil }

func (f *exportingFleet) OfferHostTrust(agent identity.AgentID, offer hosttrust.Offer) error {
	f.sent[agent] = offer
	return nil
}

func newExportingFleet() *exportingFleet {
	f := &exportingFleet{now: time.Now(), offer: hosttrust.Offer{Version: 1}}
	f.service = New(Config{Bus: f, HostTrust: f, Monotonic: func() time.Time { return f.now }})
	f.service.exporters.pace = rate.NewLimiter(2*costPerCore, offerBurst)
	f.tick(offerInterval)
	return f
}

func (f *exportingFleet) connect(agent identity.AgentID, held *hosttrust.Versions) *switchable {
	conn := &switchable{}
	f.service.connections.put(conn, connInfo{agent: agent})
	f.service.noteExporter(agent, message.Heartbeat{HostTrust: held})
	return conn
}

// tick returns how many hosts were sent something within a time.
func (f *exportingFleet) tick(within time.Duration) int {
	f.sent = map[identity.AgentID]hosttrust.Offer{}
	for range within / offerInterval {
		f.now = f.now.Add(offerInterval)
		f.service.OfferHostTrust()
	}
	return len(f.sent)
}

func TestARevocationIsPushedToALargeFleetAndALongListIsFetchedAtAPace(t *testing.T) {
	const hosts = 10_000
	f := newExportingFleet()
	for i := range hosts {
		f.connect(identity.AgentID(fmt.Sprint(i)), &hosttrust.Versions{Offer: 1})
	}
	if sent := f.tick(time.Second); sent != 0 {
		t.Fatalf("%d hosts were sent what they have", sent)
	}
	f.offer = hosttrust.Offer{Version: 2, CRLs: [][]byte{make([]byte, 300*35)}}
	if sent := f.tick(3 * time.Second); sent != hosts || len(f.sent["0"].CRLs) != 1 {
		t.Errorf("%d hosts got a list of 300 within 3 s", sent)
	}
	f.offer = hosttrust.Offer{Version: 3, CRLs: [][]byte{make([]byte, maxPushedOffer)}}
	if first := f.tick(5 * time.Second); first < 500 || first > 256+5*200 || first+f.tick(2*time.Minute) != hosts {
		t.Errorf("%d hosts were told to fetch within 5 s, or some never", first)
	}
	for _, offer := range f.sent {
		if offer.Version != 3 || offer.CRLs != nil {
			t.Fatal("the long list was pushed")
		}
	}
}

func TestOnlyHostsThatExportAndAreConnectedHereGetOffersAndARefusedOneIsRepeatedSlowly(t *testing.T) {
	f := newExportingFleet()
	f.connect("exports nothing", nil)
	f.service.noteExporter("elsewhere", message.Heartbeat{HostTrust: &hosttrust.Versions{}})
	if f.tick(time.Second) != 0 || f.wanted {
		t.Fatal(f.sent)
	}
	conn := f.connect("refuses", &hosttrust.Versions{Offer: 7})
	repeats := f.tick(time.Second)
	for range 63 {
		f.service.noteExporter("refuses", message.Heartbeat{HostTrust: &hosttrust.Versions{Offer: 7}})
		repeats += f.tick(time.Second)
	}
	if repeats != 8 || !f.wanted {
		t.Errorf("64 heartbeats brought %d offers", repeats)
	}
	f.service.connections.forget(conn)
	if f.offer.Version++; f.tick(time.Second) != 0 || len(f.service.exporters.hosts) != 0 {
		t.Error("a host that has left is remembered")
	}
}
