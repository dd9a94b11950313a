package faults

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"fmt"
	"slices"
	"time"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig/issuer"
	"cyphers.example/scout/test/rig/programs"
)

// enrollments takes each host through enrollment, with one token for good, and then through rotations.
func enrollments(c *campaign) (step func()) {
	c.serve()
	c.addServices()
	device := c.newDevice()
	return func() {
		h := c.newHost(device)
		c.disturb(h, h.enrolling(enrollment, c.hub.Invite().Flags()...))
		h.checkWorks()
		c.charge(enrollment)

		if tries := c.tries(rotation); tries > 0 && c.lacks(rotation) > 0 {
			held := h.storedLeaves()
			for ; tries > 0 && c.lacks(rotation) > 0; tries-- {
				c.round(h, h.obtaining(rotation, "rotate"))
			}
			h.checkOutage(held)
			h.finishRotation()
			h.checkWorks()
		}
		h.checkRotates()
		h.Do("reset", "--yes").OK() // or the token would fill up
		c.charge(rotation)
	}
}

// addJoinRule returns the flags with which a host joins by it.
func (c *campaign) addJoinRule(flags ...string) []string {
	c.hub.Do(append([]string{"join", "add", "fleet"}, flags...)...).OK()
	pins := programs.JSON[programs.Invitation](c.hub.Do("fingerprint", "--json"))
	return []string{"--join", "fleet", "--hub-url", c.url(), "--ca-fingerprint", pins.CA, "--policy-signer-fp", pins.Signer}
}

func (c *campaign) join(h *victimHost, kind roundKind, flags []string) {
	c.disturb(h, h.enrolling(kind, flags...))
	h.checkWorks()
	h.checkRotates()
}

func oidcJoins(c *campaign) (step func()) {
	provider := issuer.Start(c.t)
	c.hub.Env = []string{provider.Env}
	c.serve()
	c.addServices()
	flags := append(c.addJoinRule("--oidc-issuer", string(provider.URL), "--claim", "project=shop", "--instance-claim", "vm"),
		"--join-command", provider.Command(func(machine string) issuer.Claims { return issuer.Claims{"project": "shop", "vm": machine} }))
	device := c.newDevice()
	return func() {
		c.join(c.newHost(device, fmt.Sprint("MACHINE=", c.tally.hosts)), oidcJoin, flags)
		c.charge(oidcJoin)
	}
}

// listChip returns a chip, and the flags with which its host joins.
func (c *campaign) listChip(tpmOptions ...string) (keyDevice, []string) {
	device, flags := c.newDevice(tpmOptions...), c.addJoinRule("--tpm", "--allow-sealed")
	// Many makers store the endorsement key too. It spares deriving an RSA key for most proofs.
	device.chip.Tool("tpm2_createek", "-G", "rsa", "-c", "0x81010001")
	info := programs.JSON[struct {
		Hash string `json:"ek_hash"`
	}](programs.NewScout(c.t).Do("tpm-info", "--json", "--key-store", string(device.store)))
	c.hub.Do("join", "allow", "fleet", "--ek-hash", info.Hash).OK()
	return device, flags
}

// chipJoins frees one chip for host after host, which costs less than a new chip and keeps the timing steady.
func chipJoins(c *campaign) (step func()) {
	c.serve()
	c.addServices()
	device, flags := c.listChip()
	var last identity.AgentID
	return func() {
		if last != "" {
			c.hub.Do("agent", "revoke", string(last)).OK()
			c.hub.Do("join", "unbar", string(last)).OK()
		}
		h := c.newHost(device)
		c.join(h, chipJoin, flags)
		_, last, _ = identity.AgentOf(identity.URIOf(h.Certificate()))
		c.charge(chipJoin)
	}
}

// returns boots one host with each of two firmwares in turn. The values of both are approved.
func returns(c *campaign) (step func()) {
	c.serve()
	c.addServices()
	device, flags := c.listChip("pcrs=7")
	h := c.newHost(device)
	c.finish(h, h.enrolling(chipJoin, flags...))
	h.checkWorks()
	first := make([]byte, sha256.Size)
	second := sha256.Sum256(slices.Concat(first, slices.Repeat([]byte{0x5c}, sha256.Size))) // as ExtendPCR makes it
	for _, value := range [][]byte{first, second[:]} {
		digest := must(attest.PCRValues{7: hex.EncodeToString(value)}.Digest())(c.t)
		c.hub.Do("agent", "approve", "--pcrs", digest.String(), "--for", "1d").OK()
	}
	updated := false
	return func() {
		device.chip.Restart()
		if updated = !updated; updated {
			device.chip.ExtendPCR(7)
		}
		op, revoked := h.obtaining(chipReturn, h.runArgs("--recover-by-chip")...), h.storedLeaves()
		op.over = func() bool { return op.stored() && h.storesOtherThan(revoked) }
		c.disturb(h, op)
		h.checkWorks()
		// Without a rotation, the next return starts from the certificate of this one.
		if c.rng.IntN(2) == 0 || c.lacks(chipReturn) <= 0 {
			h.checkRotates()
		}
		c.charge(chipReturn)
	}
}

// renewals starts a Scout whose services' certificates are due. Hosts take turns, so that little time goes on waiting.
func renewals(c *campaign) (step func()) {
	c.serve()
	c.addServices("--life", "12s") // due within 2.8 s, and valid for 7 s more
	device := c.newDevice()
	renewing := func(h *victimHost) operation {
		held := h.storedLeaves()
		renewed := func() bool { return h.storesOtherThan(held) }
		return operation{kind: renewal, args: h.runArgs(), stored: renewed, over: renewed, outage: func() { h.checkOutage(held) }}
	}
	hosts := make([]*victimHost, min(2+c.wanted[renewal], 4))
	for i := range hosts {
		h := c.newHost(device)
		c.finish(h, h.enrolling(enrollment, c.hub.Invite().Flags()...))
		c.finish(h, renewing(h))
		h.checkWorks()
		hosts[i] = h
	}
	return func() {
		h := hosts[0]
		hosts = append(hosts[1:], h)
		time.Sleep(time.Until(allDue(h.storedLeaves())))
		c.disturb(h, renewing(h))
		h.checkWorks()
		if c.lacks(renewal) <= 0 {
			for _, h := range hosts {
				h.checkRotates()
			}
		}
		c.charge(renewal)
	}
}

func allDue(leaves []*x509.Certificate) (due time.Time) {
	for _, leaf := range leaves {
		if after := workload.RenewAfter(leaf); after.After(due) {
			due = after
		}
	}
	return due
}
