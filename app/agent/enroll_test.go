package agent_test

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/endpoint"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/faulty"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/hubtest"
)

func TestAllThatIsMissingIsNamedAtOnce(t *testing.T) {
	hub := newHub(t)
	h := newHost(t, hub)
	h.Config.Settings = agent.Settings{DataDir: h.Config.DataDir}
	defer h.unchanged(true)()
	fails(t, h.restart().enroll(), fault.Usage, "a token (--token or --token-file), --ca-fingerprint, --policy-signer-fp, --hub-url")
	if hub.count("info") > 0 {
		t.Error("the Hub was dialled")
	}
}

func TestALostReplyCostsNoToken(t *testing.T) {
	hub := newHub(t)
	h := newHost(t, hub)
	hub.loseReply = true
	fails(t, h.enroll(), fault.Unreachable, "down")
	hub.loseReply = false

	// Not even a try with a token that someone else has spent may cost the pending key.
	right := h.Config.Token
	spent := hub.token()
	rig.Must(hub.real.Ask(enrollment.Peer{}, hubtest.Request(spent, "other", forge.Key(t))))
	h.Config.Settings = agent.Settings{DataDir: h.Config.DataDir, Token: spent}
	fails(t, h.restart().enroll(), fault.Denied, "spent")
	h.Config.Token = right
	rig.OK(t, h.restart().enroll())
	if hub.count("issued") != 1 || len(h.files()) != 4 || !hub.isActive(h.Stored()) {
		t.Errorf("%d certificates, %d files", hub.count("issued"), len(h.files()))
	}
}

func TestAnEnrolledHostSpendsNoToken(t *testing.T) {
	hub := newHub(t)
	h := enrolledHost(t, hub)
	defer h.unchanged(true)()
	hub.down = errDown
	if fresh, err := h.restart().Enroll(t.Context()); fresh || err != nil {
		t.Errorf("fresh: %t, %v", fresh, err)
	}
}

func TestAFailedEnrollmentSparesAnIdentityThatLacksOnlyItsCertificate(t *testing.T) {
	h := enrolledHost(t, newHub(t))
	cert := h.files()["agent.crt"]
	rig.OK(t, os.Remove(h.Config.DataDir+"/agent.crt"))
	fails(t, h.restart().enroll(), fault.Denied, "spent")
	h.write("agent.crt", []byte(cert))
	rig.OK(t, cmp.Or(h.restart().open(), h.rotate()))
}

func TestAPendingKeyThatACopyHasUsedIsNoDeadEnd(t *testing.T) {
	hub := newHub(t)
	h := newHost(t, hub)
	hub.refusal = errDown
	fails(t, h.enroll(), fault.Unreachable, "down")
	hub.refusal = nil
	cloned := value(h.Dir.Pending("key"))(t)
	h.Config.Hub = refusingKey{hub, value(h.device.Open(t.Context(), cloned.Ref))(t)}
	rig.OK(t, h.restart().enroll())
}

// refusingKey is a Hub on which one key's request can never succeed again.
type refusingKey struct {
	*lyingHub
	key ports.Key
}

func (r refusingKey) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	return refusingLine{r.lyingHub.Dial(url, handshake), r.key}
}

type refusingLine struct {
	ports.EnrollClient
	key ports.Key
}

func (r refusingLine) Enroll(ctx context.Context, request message.EnrollRequest) (message.EnrollReply, error) {
	if csr, _ := pki.ParseRequest([]byte(request.CSR)); pki.SameKey(csr.Key, r.key.Public()) {
		return message.EnrollReply{}, fault.Denied.Errorf("spent").Code(fault.TokenSpent)
	}
	return r.EnrollClient.Enroll(ctx, request)
}

func TestAPendingKeyIsReplacedOnlyIfItsDeviceIsThere(t *testing.T) {
	h := newHost(t, newHub(t))
	rig.OK(t, h.Dir.SavePending("key", ports.PendingKey{Store: "file", Ref: []byte("damaged")}))
	h.device.Trouble.Store(errUnavailable)
	unchanged := h.unchanged(true)
	fails(t, h.enroll(), fault.KeyStore, "the device is unavailable")
	unchanged()
	h.device.Trouble.Store(nil)
	rig.OK(t, h.enroll())
}

func TestEveryStepOfEnrollmentAndRotationCanFail(t *testing.T) {
	for _, manner := range faulty.Manners() {
		for _, rotating := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, rotating %t", manner, rotating), func(t *testing.T) {
				t.Parallel()
				at, hub := 1, newHub(t)
				for failStep(t, hub, manner, at, rotating) {
					at++
				}
				if at < 20 {
					t.Errorf("only %d steps were failed", at-1)
				}
			})
		}
	}
}

func failStep(t *testing.T, hub *lyingHub, manner faulty.Manner, at int, rotating bool) (struck bool) {
	hub.setRules(ruleOf(policy.NoCheck))
	hub.brokerDown = nil
	h := newHost(t, hub)
	act := h.enroll
	if rotating {
		rig.OK(t, h.enroll())
		rig.OK(t, h.restart().open())
		act = h.rotate
	}
	disk := h.Disk
	disk.FailAt, disk.Manner = at, manner
	if err := act(); !disk.Struck() {
		rig.OK(t, err)
		return false
	}
	if rotating { // the process lives on, and stores a new policy
		hub.setRules(ruleOf(policy.SoftFail))
		hub.brokerDown = fault.Trust.Errorf("ask for the policy")
		_, _ = h.Connect(t.Context())
	}
	if err := cmp.Or(h.restart().enroll(), h.rotate()); err != nil || len(h.files()) != 4 {
		t.Fatalf("after %q the host has %d files: %v", disk.Steps()[at-1], len(h.files()), err)
	}
	return true
}

func TestReplaceEnrollsOverDamageAndKeepsTheOldFilesUntilThen(t *testing.T) {
	hub := newHub(t)
	h := enrolledHost(t, hub)
	h.write("agent.crt", []byte("damaged"))
	h.Config.Token = hub.token()
	fails(t, h.restart().enroll(), fault.LocalState, "--replace")

	hub.loseReply = true
	unchanged := h.unchanged(false)
	fails(t, h.Replace(t.Context()), fault.Unreachable, "down")
	unchanged()
	hub.loseReply = false
	rig.OK(t, h.restart().Replace(t.Context()))
	rig.OK(t, cmp.Or(h.restart().open(), h.rotate()))
}

func TestAKeyThatCannotBeAttestedIsDeniedWithTheWayOut(t *testing.T) {
	hub := newHub(t)
	hub.refusal = fault.Denied.Errorf("prove it").Code(fault.AttestationRequired)
	fails(t, newHost(t, hub).enroll(), fault.Denied, "--key-store tpm")
}

func TestURLsAsPeopleGiveThem(t *testing.T) {
	for text, want := range map[string]string{
		"https://hub":             "https://hub:7443",
		"\tHTTPS://hub:443/\r\n":  "https://hub:443",
		"https://[::1]":           "https://[::1]:7443",
		"https://[fe80::1%25e]:9": "https://[fe80::1%25e]:9",
		"http://hub":              "", "hub:7443": "", "https://": "", "https://::1": "", "https://hub:0": "",
		"https://hub:70000": "", "https://hub/enroll": "", "https://me:secret@hub": "", "https://a,b": "",
		"https://[fe80::1%25é]": "",
	} {
		got, err := endpoint.Enroll.Parse(text)
		if got != want || want == "" && (fault.KindOf(err) != fault.Usage || strings.Contains(err.Error(), "secret")) {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzParseHubURL(f *testing.F) {
	for _, seed := range []string{"https://hub/", "https://[::1]:1", "https://[fe80::1%25e]", "https://büro"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if url, err := endpoint.Enroll.Parse(text); err == nil {
			if again, err := endpoint.Enroll.Parse(url); again != url || !strings.HasPrefix(url, "https://") {
				t.Errorf("%q became %q and then %q, %v", text, url, again, err)
			}
		}
	})
}
