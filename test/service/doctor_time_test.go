package service

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/spiffe/go-spiffe/v2/spiffeid"

	enrollclient "cyphers.example/scout/adapters/enrollapi/client"
	"cyphers.example/scout/adapters/keystore"
	natsclient "cyphers.example/scout/adapters/nats/client"
	pkiclient "cyphers.example/scout/adapters/pkiapi/client"
	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// doctorWithClock is `scout doctor` in this process, with nothing but the clock replaced.
func doctorWithClock(t *testing.T, scout *programs.Scout, off time.Duration) message.Diagnosis {
	return agent.Diagnose(t.Context(), agent.Config{
		Settings: agent.Settings{DataDir: scout.Dir},
		Keys:     keystore.New(), Hub: enrollclient.Dialer{}, Broker: natsclient.Dialer{}, CRLs: pkiclient.CRLs{},
		Now: func() time.Time { return time.Now().Add(off) },
	}, agent.DoctorInput{Stored: rig.Must(statedir.Peek(scout.Dir))})
}

func TestDoctorBlamesAWrongClockAndNothingElse(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Enroll()
	wantOnly(t, doctorWithClock(t, scout, -span.Day), "clock", fault.Trust, "behind the Hub's", "set the clock")
	wantOnly(t, doctorWithClock(t, scout, 400*span.Day), "clock", fault.Trust, "400d ahead of the Hub's", "set the clock")
	for _, off := range []time.Duration{50 * time.Minute, -50 * time.Minute} {
		if diagnosis := doctorWithClock(t, scout, off); !diagnosis.OK || !slices.Contains(links(diagnosis, message.Warned), "clock") {
			t.Errorf("%s off: %+v", off, diagnosis)
		}
	}
	hub.Stop().OK()
	wantFirst(t, doctorWithClock(t, scout, -span.Day), "clock", fault.Trust, "the certificate was issued later", "set the clock")
}

func TestDoctorNamesAnExpiredCertificateAndItsFixWorks(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t, "--cert-lifetime", "10s")
	scout := hub.Enroll()
	end := scout.Status().NotAfter
	hub.Do("settings", "set", "cert_lifetime=1h").OK()
	rig.Eventually(t, "the certificate to expire", func() bool { return time.Since(end) > time.Second })

	wantOnly(t, doctor(t, scout), "certificate", fault.Trust, "the certificate expired at", "scout rotate")
	scout.Do("status", "--check").Fails(fault.Trust, "expired")
	scout.Do("rotate").OK()
	scout.Do("doctor").OK()
}

func TestDoctorNamesAStalePolicyAndItsFixWorks(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	scout := hub.Enroll()
	pin := rig.Must(statedir.Peek(scout.Dir)).State.Signer
	keyFile := rig.Must(filepath.Glob(filepath.Join(hub.Dir, "keys", "*"+pin.Hex()+"*")))[0]
	signer := rig.Must(keystore.New().Open(t.Context(), ports.KeyRef(read(keyFile))))
	// What the Hub signed that long ago, for a host that has not reached it since.
	holdPolicyOfAge := func(age time.Duration) {
		domain := spiffeid.RequireTrustDomainFromString("scout.internal")
		signed := rig.Must(policy.Next(0, domain, policy.DefaultRules(domain), time.Now().Add(-age)).Sign(signer))
		state := decode[map[string]json.RawMessage](t, read(scout.File("state.json")))
		state["acceptance_policy"] = rig.Must(json.Marshal(signed))
		write(scout.File("state.json"), string(rig.Must(json.Marshal(state))))
	}

	holdPolicyOfAge(20 * span.Day)
	if diagnosis := doctor(t, scout); !diagnosis.OK || !slices.Contains(links(diagnosis, message.Warned), "policy") {
		t.Errorf("with an ageing policy: %+v", diagnosis)
	}
	holdPolicyOfAge(31 * span.Day)
	wantOnly(t, doctor(t, scout), "policy", fault.Trust, "the policy expired at", "scout rotate")
	scout.Do("rotate").OK()
	scout.Do("doctor").OK()
}
