package agent

import (
	"context"
	"errors"
	"sync"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// receiptHolder keeps the latest receipt of what was assigned to the host, for a Hub that is restored from an
// earlier backup. Nothing on the host acts on its content.
type receiptHolder struct {
	mu      sync.Mutex
	held    heldReceipt
	unsaved bool
}

// heldReceipt has a good signature, or is zero.
type heldReceipt struct {
	policy.Receipt
	signed policy.SignedReceipt
	signer pki.Fingerprint
}

func verifyReceipt(signed policy.SignedReceipt) heldReceipt {
	receipt, signer, err := signed.Verify()
	if err != nil {
		return heldReceipt{}
	}
	return heldReceipt{receipt, signed, signer}
}

func (h *receiptHolder) load(stored policy.SignedReceipt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.held, h.unsaved = verifyReceipt(stored), false
}

// of is zero if the receipt is that of an agent that this host was before.
func (h *receiptHolder) of(agent identity.AgentID) heldReceipt {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.held.Agent != agent {
		return heldReceipt{}
	}
	return h.held
}

// keep never takes an earlier receipt for a later one, since the Hub that offers it may be the wrong restore.
func (h *receiptHolder) keep(offer heldReceipt) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if offer.Agent != h.held.Agent || offer.Version > h.held.Version || offer.Version == h.held.Version && offer.signer != h.held.signer {
		h.held, h.unsaved = offer, true
	}
}

// syncReceipt exchanges receipts, if the Hub has named another version than the held one's, or has a new signer.
// A failure is only logged: the next check tries again, and the Hub asks for one while heartbeats name another version.
func (k *keeper) syncReceipt(ctx context.Context, conn *hubConn) {
	held := k.receipt.of(conn.as.State.AgentID)
	client, ok := conn.EnrollClient.(ports.ReceiptClient)
	if !ok || held.Version == conn.assignments && (held.signed == "" || held.signer == conn.state.Signer) {
		return
	}
	var request message.Receipt
	if held.Version > conn.assignments {
		request.Receipt = held.signed
	}
	reply, err := client.ExchangeReceipt(ctx, request)
	if fault.CodeOf(err) == fault.NotFound || err == nil && reply.Receipt == "" { // an older Hub, or nothing is assigned
		return
	}
	offer := verifyReceipt(reply.Receipt)
	if err == nil && (offer.Agent != conn.as.State.AgentID || offer.signer != conn.state.Signer) {
		err = errors.New("the pinned signer did not sign it for this host")
	}
	if err != nil {
		k.cfg.Log.Warn("cannot get the receipt of this host's assignments", "error", err)
		return
	}
	k.receipt.keep(offer)
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.writing.tryBegin() { // a write in progress saves as it ends
		defer k.writing.end()
		k.saveReceipt()
	}
}

// saveReceipt ends each write, so the next check repeats a save that fails. The caller is writing, and holds mu.
func (k *keeper) saveReceipt() {
	saver, ok := k.cfg.Dir.(ports.ReceiptSaver)
	h := &k.receipt
	h.mu.Lock()
	signed, due := h.held.signed, h.unsaved && ok && k.current.get() != nil && !k.unsure
	h.unsaved = h.unsaved && !due
	h.mu.Unlock() // a slow disk must not hold up a heartbeat
	if !due {
		return
	}
	if err := saver.SaveReceipt(signed); err != nil {
		k.cfg.Log.Warn("cannot store the receipt of this host's assignments", "error", err)
		h.mu.Lock()
		defer h.mu.Unlock()
		h.unsaved = true
	}
}
