package workloads_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	enrollserver "cyphers.example/scout/adapters/enrollapi/server"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hosttest"
	"cyphers.example/scout/test/rig/hubtest"
)

// backUp returns what restores the Hub to this moment. The Hub's clock moves on around both.
func backUp(t *testing.T, hub *hubtest.Hub) (restore func()) {
	var file bytes.Buffer
	hub.Skew.Add(int64(time.Second))
	rig.OK(t, setup.Backups{Store: hub.Store, Ring: hub.Ring, Now: hub.Now}.Write(t.Context(), admin, &file))
	return func() {
		hub.Skew.Add(int64(time.Second))
		hub.Wipe()
		rig.Must(hub.Site().Restore(t.Context(), rig.Must(setup.OpenArchive(&file))))
		rig.OK(t, hub.Restart())
	}
}

func named(name string) lineage.Edit { return lineage.Edit{Binding: lineage.Binding{Name: name}} }

func strangersReceipt(receipt policy.Receipt) policy.SignedReceipt {
	return rig.Must(receipt.Sign(rig.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))))
}

func TestARestoredHubTakesOnlyTheAgentsOwnReceiptFromTheLostTime(t *testing.T) {
	t.Parallel()
	hub := hubtest.Start(t)
	present := func(host hubtest.Credential, held policy.SignedReceipt) policy.SignedReceipt {
		return rig.Must(hub.Enrollment.ExchangeReceipt(t.Context(), enrollment.Peer{Certificate: host.Cert}, message.Receipt{Receipt: held})).Receipt
	}
	assign := func(host hubtest.Credential, edit lineage.Edit) policy.SignedReceipt {
		hub.SetAgent(host.AgentID, edit)
		return present(host, "")
	}
	ignores := func(host hubtest.Credential, held policy.SignedReceipt, why string) {
		t.Helper()
		count := func() (sum int64) {
			rig.OK(t, hub.Enrollment.Refusals.Flush(t.Context()))
			for event, err := range hub.Store.Events(t.Context(), audit.Filter{Action: "agent.refuse_receipt", Agent: host.AgentID}) {
				if strings.Contains(rig.Must(event, err).Detail, why) {
					sum += event.Count
				}
			}
			return sum
		}
		before, refusals := hub.Agent(host.AgentID), count()
		present(host, held)
		if after := hub.Agent(host.AgentID); after.Bound.Name != before.Bound.Name || after.Assignment != before.Assignment || count() != refusals+1 {
			t.Errorf("%s: the agent has %+v, and the audit log %q", why, after.Bound, audited(t, hub, "agent.refuse_receipt"))
		}
	}
	own := identity.Profile{Name: "own"}
	host, edited := enroll(hub, lineage.Binding{Labels: identity.Labels{"role": "db"}}, own), enroll(hub, lineage.Binding{}, own)
	dated := func(at time.Time) policy.Receipt {
		return policy.Receipt{Agent: edited.AgentID, Assigned: lineage.Binding{Name: "taken"}, Assignment: lineage.Assignment{Version: at.UnixMilli()}}
	}
	if present(edited, "") != "" {
		t.Error("a host with nothing assigned got a receipt")
	}
	tooEarly := rig.Must(hub.SignReceipt(dated(hub.Now())))
	restore := backUp(t, hub)
	first := assign(host, named("first"))
	second := assign(host, lineage.Edit{Binding: lineage.Binding{Name: "second"}, Unlabel: []string{"role"}, Location: "there"})
	inTime := dated(hub.Now())
	ignores(edited, rig.Must(hub.SignReceipt(inTime)), "not between") // nothing was restored
	newcomer := enroll(hub, lineage.Binding{Name: "new", Segment: "web"}, own)
	fromToken := present(newcomer, "")
	restore()

	genuine := rig.Must(hub.SignReceipt(inTime))
	parts, other := strings.Split(string(genuine), "."), strings.Split(string(first), ".")
	ignores(edited, strangersReceipt(inTime), "did not sign")
	ignores(edited, policy.SignedReceipt(parts[0]+"."+parts[1]+"."+other[2]), "did not sign")
	ignores(edited, policy.SignedReceipt(hub.Policy().Policy), "did not sign")
	ignores(edited, second, "another agent's")
	ignores(edited, tooEarly, "not between")
	ignores(edited, rig.Must(hub.SignReceipt(dated(hub.Now().Add(time.Second)))), "not between")
	hub.Skew.Add(int64(-5 * time.Second)) // an edit wins even on a Hub whose clock is behind
	hub.SetAgent(edited.AgentID, named("operator"))
	hub.Skew.Add(int64(5 * time.Second))
	ignores(edited, genuine, "later assignment")

	if present(host, first); hub.Agent(host.AgentID).Bound.Name != "first" {
		t.Error("the first receipt did not count")
	}
	present(host, second)
	present(host, second)
	ignores(host, first, "later assignment")
	if got := hub.Agent(host.AgentID); got.Name != "second" || got.Location != "there" || len(got.Bound.Labels)+len(got.Labels) != 0 {
		t.Errorf("restored %+v", got)
	}
	if present(newcomer, ""); !hub.Agent(newcomer.AgentID).Bound.IsEmpty() {
		t.Error("a host without a receipt was adopted with assigned facts")
	}
	if present(newcomer, fromToken); hub.Agent(newcomer.AgentID).Bound.Segment != "web" || len(audited(t, hub, "agent.receipt")) != 3 {
		t.Errorf("the newcomer has %+v, and the audit log %q", hub.Agent(newcomer.AgentID).Bound, audited(t, hub, "agent.receipt"))
	}
	if _, err := hub.Enrollment.ExchangeReceipt(t.Context(), enrollment.Peer{}, message.Receipt{Receipt: second}); fault.KindOf(err) != fault.Denied {
		t.Errorf("without a certificate: %v", err)
	}
}

// swappedReceipts answers with the receipt that the test puts in it, and else as the Hub does.
type swappedReceipts struct {
	enrollment.Receipts
	next chan policy.SignedReceipt
}

func (s swappedReceipts) Exchange(ctx context.Context, agent lineage.Agent, from audit.Origin, held policy.SignedReceipt) (policy.SignedReceipt, error) {
	select {
	case swapped := <-s.next:
		return swapped, nil
	default:
		return s.Receipts.Exchange(ctx, agent, from, held)
	}
}

func TestAHostKeepsOnlyItsOwnLatestReceipt(t *testing.T) {
	t.Parallel()
	hub, ctx := hubtest.Start(t), t.Context()
	swapped := swappedReceipts{hub.Enrollment.Receipts, make(chan policy.SignedReceipt, 1)}
	hub.Enrollment.Receipts = swapped
	listener, served := rig.Must(net.Listen("tcp", "127.0.0.1:0")), make(chan error)
	go func() { served <- enrollserver.Serve(ctx, listener, hub.Enrollment, hub.Certificate) }()
	t.Cleanup(func() { rig.OK(t, <-served) })
	host := hosttest.New(t, agent.Settings{
		HubURL: "https://" + listener.Addr().String(), Pins: hub.Pins(), Token: hub.Token(enrollment.TokenRequest{}), Profile: identity.Profile{Hostname: "a"},
	}).Restart()
	file := filepath.Join(host.Config.DataDir, ".receipt")

	swapped.next <- "unasked"
	rig.Must(host.Enroll(ctx))
	rig.OK(t, host.Check(ctx))
	if _, err := os.Stat(file); !os.IsNotExist(err) || len(swapped.next) != 1 {
		t.Fatalf("a host with nothing assigned asked for a receipt, or has one: %v", err)
	}
	<-swapped.next

	id := host.Stored().State.AgentID
	hub.SetAgent(id, named("first"))
	rig.OK(t, host.Check(ctx))
	kept := host.Stored().Receipt
	first, _, err := kept.Verify()
	if err != nil || first.Assigned.Name != "first" {
		t.Fatalf("the host has %+v: %v", first, err)
	}
	hub.SetAgent(id, named("second"))
	later, foreign, earlier := first, first, first
	later.Version, foreign.Agent, earlier.Version = first.Version+1e6, "other", 1
	for _, offer := range []policy.SignedReceipt{strangersReceipt(later), rig.Must(hub.SignReceipt(foreign)), rig.Must(hub.SignReceipt(earlier)), "junk", ""} {
		swapped.next <- offer
		if rig.OK(t, host.Check(ctx)); host.Stored().Receipt != kept || len(swapped.next) != 0 {
			t.Fatalf("the host took %q, or did not ask", offer)
		}
	}
	rig.OK(t, os.WriteFile(file, []byte("damaged"), 0o600))
	rig.OK(t, host.Restart().Open(ctx))
	rig.OK(t, host.Check(ctx))
	if second, _, err := host.Stored().Receipt.Verify(); err != nil || second.Assigned.Name != "second" {
		t.Errorf("the host has %+v: %v", second, err)
	}
	rig.OK(t, host.Reset(ctx))
	if _, err := os.Stat(file); !os.IsNotExist(err) {
		t.Errorf("the receipt outlives the identity: %v", err)
	}
}
