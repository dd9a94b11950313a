package service

import (
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/relay"
)

// behindFirewall serves a Hub whose every public port can be blocked.
func behindFirewall(t *testing.T) (*programs.Hub, map[message.Check]*relay.Relay) {
	hub := programs.NewHub(t).Init()
	enroll, nats, pki := relay.New(t, hub.EnrollAddr), relay.New(t, hub.NATSAddr), relay.New(t, hub.PKIAddr)
	hub.Serve("--public-url", "https://"+enroll.Addr, "--public-nats-url", "tls://"+nats.Addr, "--public-pki-url", "http://"+pki.Addr)
	return hub, map[message.Check]*relay.Relay{"enroll_port": enroll, "nats_port": nats, "pki_port": pki}
}

func TestDoctorNamesThePortThatIsBlocked(t *testing.T) {
	t.Parallel()
	for _, link := range []message.Check{"enroll_port", "nats_port", "pki_port"} {
		t.Run(string(link), func(t *testing.T) {
			t.Parallel()
			hub, firewall := behindFirewall(t)
			scout, port := hub.Enroll(), firewall[link]
			port.Block()
			diagnosis := doctor(t, scout)
			kind := fault.Unreachable
			if link == "enroll_port" && fault.KindOf(diagnosis.Err()) == fault.Transport {
				kind = fault.Transport // the reset came during the handshake, as from a plain port
			}
			wantOnly(t, diagnosis, link, kind, port.Addr, "firewall")
			port.Heal()
			port.Silence()
			wantOnly(t, doctor(t, scout), link, fault.Unreachable, port.Addr+": no answer in time", "firewall")
		})
	}
}

func TestDoctorNamesEveryPortOfAHubThatIsDown(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Enroll()
	hub.Stop().OK()
	diagnosis := doctor(t, scout)
	wantFirst(t, diagnosis, "enroll_port", fault.Unreachable, "refused", "running")
	if failed := links(diagnosis, message.Failed); len(failed) != 3 {
		t.Errorf("these failed: %s", failed)
	}
}

func TestDoctorNamesARevocationEvenFromTheCRLAlone(t *testing.T) {
	t.Parallel()
	hub, firewall := behindFirewall(t)
	scout := hub.Enroll("--name", "web-01")
	hub.Do("agent", "revoke", "web-01").OK()
	wantOnly(t, doctor(t, scout), "admission", fault.Denied, "revoked", "enroll --replace")

	firewall["enroll_port"].Block()
	wantAll(t, scout.Do("doctor").Stdout, "the CRL lists this host's certificate as revoked")

	firewall["enroll_port"].Heal()
	awaitWarning(t, scout.Run(), "revoked")
	wantOnly(t, doctor(t, scout), "admission", fault.Denied, "revoked", "enroll --replace")
	scout.Do("status", "--check").Fails(fault.Denied, "revoked")
}
