// Package workloads runs real Scouts and a real Hub on fake time, and holds the identities of their workloads against
// an oracle: through a failure at every step, and through random histories.
//
//	go test ./test/histories/workloads -run Histories -seeds 500    more of them
//	go test ./test/histories/workloads -run Histories -from 17 -seeds 1    one again
package workloads

import (
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	os.Exit(m.Run())
}

// world is a Hub, its hosts, and what the oracle knows of them. It lives in a synctest bubble.
type world struct {
	t     *testing.T
	ctx   context.Context
	hub   *hubtest.Hub
	net   *hubtest.Network
	hosts []*host

	// mu guards the rest. It is held through a request or a change, so the oracle sees them in the Hub's order.
	mu      sync.Mutex
	known   knowledge
	backups []backup
	links   map[identity.AgentID]*link
	// issued has every certificate that the Hub has handed out, and receipts what each receipt stands for.
	issued   map[pki.Serial]*certificate
	receipts map[policy.SignedReceipt]receipt
	// signers counts the switches of the policy signer.
	signers int
	// lostEdits is set from a restore until the next edit of the rules.
	lostEdits bool

	trace   []string
	reached map[string]bool
}

func newWorld(t *testing.T) *world {
	hub := hubtest.Start(t)
	w := &world{
		t: t, ctx: t.Context(), hub: hub, net: hub.Network(), known: newKnowledge(),
		issued: map[pki.Serial]*certificate{}, receipts: map[policy.SignedReceipt]receipt{}, reached: map[string]bool{},
		links: map[identity.AgentID]*link{},
	}
	w.connectBus()
	return w
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// change alters the Hub and the oracle as one, and lets the hosts react.
func (w *world) change(change func()) {
	pass(time.Second) // versions are times, and no two changes have the same
	func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.net.Change(change)
	}()
	synctest.Wait()
}

// look runs while the hosts are asleep, and they see it as over when they wake.
func (w *world) look(look func()) {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	look()
}

func (w *world) note(format string, args ...any) {
	line, _, _ := strings.Cut(fmt.Sprintf(format, args...), "\n")
	w.trace = append(w.trace, time.Now().Format("15:04:05 ")+line)
}

// reach notes a situation, so that a run can show that it was covered.
func (w *world) reach(what string) {
	w.reached[what] = true
	w.note("%s", what)
}

// fail reports a broken promise, with the end of the history that led to it.
func (w *world) fail(format string, args ...any) {
	if !w.t.Failed() {
		w.t.Errorf("broken promise: %s\n%s", fmt.Sprintf(format, args...), strings.Join(w.trace[max(0, len(w.trace)-150):], "\n"))
	}
}

// must is for the test's own steps.
func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatalf("%v\n%s", err, strings.Join(w.trace, "\n"))
	}
}

func parse(der []byte) *x509.Certificate { return rig.Must(x509.ParseCertificate(der)) }
