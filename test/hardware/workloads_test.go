package hardware

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/agent/svids"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

// servingHost is a running Scout with a workload socket.
type servingHost struct {
	*programs.Scout
	t      *testing.T
	socket string
}

func serving(t *testing.T, scout *programs.Scout) servingHost {
	scout.Env = append(slices.Clone(scout.Env), "DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null/no-bus")
	h := servingHost{scout, t, scout.Dir + ".sock"}
	h.start()
	return h
}

// start waits for the control socket, which opens when Scout reports that it is ready.
func (h servingHost) start() {
	h.Run("--workload-socket", h.socket)
	rig.Eventually(h.t, "Scout to be ready", func() bool { return h.status().Running })
}

func (h servingHost) status() agent.Status {
	return programs.JSON[agent.Status](h.Do("status", "--json"))
}

func (h servingHost) warns(code message.WarningCode) bool {
	status := h.status()
	return slices.ContainsFunc(append(status.Warnings, status.Notices...), func(w message.Warning) bool { return w.Code == code })
}

func (h servingHost) file(name, file string) string { return filepath.Join(h.Dir+"-"+name, file) }

func (h servingHost) files(name string) programs.Result {
	return h.Do("workload", "files", h.file(name, ""), "--workload", name, "--workload-socket", h.socket)
}

func (h servingHost) pair(name string) tls.Certificate {
	h.files(name).OK()
	return rig.Must(tls.LoadX509KeyPair(h.file(name, "cert.pem"), h.file(name, "key.pem")))
}

func (h servingHost) await(name string) tls.Certificate {
	rig.Eventually(h.t, "the workload "+name, func() bool { return h.files(name).Exit == 0 })
	return h.pair(name)
}

// exposes looks for a key in the stored file, which has its bytes in base64.
func (h servingHost) exposes(pair tls.Certificate) bool {
	var stored struct{ Keys [][]byte }
	content := read(h.t, h.File(".workloads"))
	rig.OK(h.t, json.Unmarshal([]byte(content), &stored))
	scalar := rig.Must(pair.PrivateKey.(*ecdsa.PrivateKey).Bytes())
	return strings.Contains(content, base64.StdEncoding.EncodeToString(rig.Must(x509.MarshalPKCS8PrivateKey(pair.PrivateKey)))) ||
		bytes.Contains(bytes.Join(stored.Keys, nil), scalar)
}

func TestWorkloadsLastThroughAnOutageInEveryStore(t *testing.T) {
	t.Parallel()
	// With no heartbeat to heal a lost notice, only notices can bring the changes.
	hub, chip, token, plainToken := programs.StartHub(t, "--heartbeat-interval", "1h"), swtpm.StartBlank(t), softhsm.New(t), softhsm.New(t)
	plainToken.OnlyECDSA()
	join := func(store ports.KeyStore, token *softhsm.Token) servingHost {
		scout := scoutWith(t, token)
		scout.Enroll(hub.Invite(), in(store)).OK()
		h := serving(t, scout)
		hub.AwaitConnected(h.AwaitConnected(true).AgentID, true)
		return h
	}
	onFile, onTPM, onToken, inMemory := join("file", token), join(chip.Store(), token), join(token.Store(), token), join(plainToken.Store(), plainToken)
	storing := []servingHost{onFile, onTPM, onToken}
	all := append(slices.Clone(storing), inMemory)
	timed := func(what string, change []string, arrive func()) {
		hub.Do(change...).OK()
		began := time.Now()
		arrive()
		t.Logf("%s arrived in %s", what, time.Since(began).Round(time.Millisecond))
	}

	timed("a rule", strings.Fields("workload add shop --all-hosts --any-caller"), func() { onFile.await("shop") })
	hub.Do(strings.Fields("workload add db --label role=db --any-caller")...).OK()
	timed("an assignment", []string{"agent", "set", onTPM.Status().AgentID, "--label", "role=db"}, func() { onTPM.await("db") })
	onFile.files("db").Fails(fault.Denied)
	onToken.await("shop")
	onToken.Do("workload", "jwt", "--audience", "db", "--workload-socket", onToken.socket).OK()
	rig.Eventually(t, "the notice", func() bool { return inMemory.warns(svids.InMemory) })
	inMemory.Do("status", "--check").OK()
	if text := onFile.Do("status").OK().Stdout; !strings.Contains(text, "/workload/shop") || !strings.Contains(text, "margin") {
		t.Errorf("status says:\n%s", text)
	}
	hub.Do(strings.Fields("workload add brief --all-hosts --any-caller --life 10s")...).OK()
	before := map[string]tls.Certificate{}
	for _, h := range all {
		h.await("brief")
		before[h.Dir] = h.pair("shop")
	}

	hub.Kill()
	for _, h := range all {
		h.Stop().OK()
		if got := h.exposes(before[h.Dir]); got != (h == onFile) {
			t.Errorf("the key of a %s host is readable in its directory: %t", h.Status().KeyStore, got)
		}
	}
	if stopped := onTPM.status(); len(stopped.Workloads) != 3 || stopped.WorkloadsValidUntil.IsZero() {
		t.Errorf("a Scout that is not running shows %+v", stopped.Workloads)
	}
	for _, h := range storing {
		if h.start(); !h.pair("shop").Leaf.Equal(before[h.Dir].Leaf) {
			t.Errorf("a %s host serves another certificate after a restart", h.Status().KeyStore)
		}
	}
	// A TPM that comes late to a boot opens the keys when it does.
	onTPM.Stop().OK()
	chip.Stop()
	onTPM.start()
	onTPM.files("shop").Fails(fault.Unreachable)
	if chip.Restart(); !onTPM.await("shop").Leaf.Equal(before[onTPM.Dir].Leaf) {
		t.Error("the TPM came back, and the certificate did not")
	}
	inMemory.start()
	inMemory.files("shop").Fails(fault.Unreachable)

	// The thief has a copy of the directory, and a TPM of their own.
	stolen, otherChip := copyOf(t, onTPM.Scout), swtpm.StartBlank(t)
	var stored map[string]json.RawMessage
	var sealed []byte
	rig.OK(t, json.Unmarshal([]byte(read(t, stolen.File(".workloads"))), &stored))
	rig.OK(t, json.Unmarshal(stored["sealed"], &sealed))
	stored["sealed"] = rig.Must(json.Marshal(bytes.ReplaceAll(sealed, []byte(chip.Socket), []byte(otherChip.Socket))))
	write(t, stolen.Dir, ".workloads", string(rig.Must(json.Marshal(stored))))
	write(t, stolen.Dir, "agent.key", strings.ReplaceAll(read(t, stolen.File("agent.key")), chip.Socket, otherChip.Socket))
	thief := serving(t, stolen)
	thief.files("shop").Fails(fault.Unreachable)
	awaitWarning(t, stolen, "cannot open the stored keys of the workloads: the TPM at "+otherChip.Socket+" cannot load the key")
	thief.Stop()

	for _, h := range all {
		rig.Eventually(t, "a certificate to expire", func() bool { return h.files("brief").Exit == int(fault.Unreachable) })
		rig.Eventually(t, "the warning", func() bool { return h.warns(message.WorkloadRenewalOverdue) })
	}
	hub.Serve("--heartbeat-interval", "1h")
	for _, h := range all {
		h.await("brief")
	}
	hub.Do("workload", "remove", "brief").OK()

	for _, h := range []servingHost{onFile, onToken} { // a restart spares the wait for their next try at NATS
		h.Stop().OK()
		h.start()
		hub.AwaitConnected(h.AwaitConnected(true).AgentID, true)
	}
	rig.Eventually(t, "the rule's end", func() bool { return onFile.files("brief").Exit == int(fault.Denied) })
	revoked := onToken.pair("shop").Leaf
	timed("a revocation", []string{"agent", "revoke", onToken.Status().AgentID}, func() {
		rig.Eventually(t, "another host's crl.pem to list it", func() bool {
			onFile.files("shop").OK()
			block, _ := pem.Decode([]byte(read(t, onFile.file("shop", "crl.pem"))))
			return slices.ContainsFunc(rig.Must(x509.ParseRevocationList(block.Bytes)).RevokedCertificateEntries, func(e x509.RevocationListEntry) bool {
				return e.SerialNumber.Cmp(revoked.SerialNumber) == 0
			})
		})
	})
	rig.Eventually(t, "the revoked host to withdraw", func() bool { return onToken.files("shop").Exit == int(fault.Denied) })

	onToken.Stop().OK()
	onToken.Do("reset", "--yes").OK()
	if _, err := os.Stat(onToken.File(".workloads")); err == nil || len(ourKeys(token)) > 0 {
		t.Errorf("reset left the file (%v), or these keys: %+v", err, ourKeys(token))
	}
	inMemory.Do("rotate", in(chip.Store())).OK()
	rig.Eventually(t, "the keys to follow the host's into the TPM", func() bool {
		content, _ := os.ReadFile(inMemory.File(".workloads"))
		return bytes.Contains(content, []byte(`"sealed"`)) && !inMemory.warns(svids.InMemory)
	})
	// A move into a device leaves no plain key, even with no Scout running to seal them.
	onFile.Stop().OK()
	onFile.Do("rotate", in(chip.Store())).OK()
	if _, err := os.Stat(onFile.File(".workloads")); err == nil {
		t.Error("the plain keys stayed after a move into the TPM")
	}
}

// Leaving a token destroys its AES key, so what that key wrapped must not be stored again.
func TestWorkloadsLastOnAHostThatLeftItsTokenAndCameBack(t *testing.T) {
	t.Parallel()
	hub, token := programs.StartHub(t), softhsm.New(t)
	hub.Do(strings.Fields("workload add shop --all-hosts --any-caller")...).OK()
	scout := scoutWith(t, token)
	scout.Enroll(hub.Invite(), in(token.Store())).OK()
	h := serving(t, scout)
	before := h.await("shop")
	awaitStored := func(sealed bool) {
		rig.Eventually(t, "the keys to be stored", func() bool {
			content, _ := os.ReadFile(h.File(".workloads"))
			return bytes.Contains(content, []byte(`"keys"`)) && bytes.Contains(content, []byte(`"sealed"`)) == sealed
		})
	}
	awaitStored(true)
	h.Do("rotate", in("file")).OK()
	awaitStored(false)
	h.Do("rotate", in(token.Store())).OK()
	awaitStored(true)
	hub.Kill()
	h.Stop().OK()
	if h.start(); !h.pair("shop").Leaf.Equal(before.Leaf) {
		t.Error("it serves another certificate")
	}
}
