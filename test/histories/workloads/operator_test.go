package workloads

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/app/workloads"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
)

// What an operator does. All but enroll and recover run within world.change.

var operator = setup.Operator

func roleLabel(role string) identity.Labels {
	if role == "" {
		return nil
	}
	return identity.Labels{"role": role}
}

// enroll gives a host a new agent.
func (w *world) enroll(h *host, assigned facts) {
	h.kill()
	w.change(func() {
		w.note("%s enrolls as %q, role %q", h, assigned.name, assigned.role)
		h.Config.Token = w.hub.Token(enrollment.TokenRequest{Binding: lineage.Binding{Name: assigned.name, Labels: roleLabel(assigned.role)}})
	})
	w.redeem(h, func(id identity.AgentID) {
		if assigned != (facts{}) {
			assigned.at = time.Now()
		}
		h.id, h.proven = id, receipt{}
		w.known.facts[h.id] = assigned
	})
}

// recover gives a host's agent a new start, as after the theft of its keys.
func (w *world) recover(h *host) {
	h.kill()
	w.change(func() {
		w.reach("a recovery")
		h.Config.Token = rig.Must(w.hub.Enrollment.CreateRecoveryToken(w.ctx, operator, h.id, enrollment.TokenRequest{})).Token
	})
	w.redeem(h, func(id identity.AgentID) { w.known.revoke(func(cert *certificate) bool { return cert.agent == id }) })
}

// redeem runs `scout enroll`, with no fault, and then starts the service.
func (w *world) redeem(h *host, tellOracle func(identity.AgentID)) {
	usual := h.mishap
	h.Config.Pins, h.mishap, h.enrolled = w.hub.Pins(), calm, tellOracle
	h.dead.Store(false)
	if h.Restart(); h.id == "" {
		rig.Must(h.Enroll(w.ctx))
	} else {
		w.must(h.Replace(w.ctx))
	}
	w.change(func() { h.Config.Token, h.mishap, h.enrolled, h.promised = "", usual, nil, nil })
	h.start()
}

// listed reports whether an operator can act on a host's agent. After a restore, it may have yet to come back.
func (w *world) listed(h *host) bool {
	record, err := w.hub.Store.Family(w.ctx, h.id, pki.Serial{})
	w.must(err)
	return record.Agent.Revision > 0 && !w.known.barred[h.id]
}

func (w *world) assign(h *host, name, role string) {
	w.reach("an assignment")
	w.note("    %s is %q, role %q", h, name, role)
	edit := lineage.Edit{Binding: lineage.Binding{Name: name, Labels: roleLabel(role)}}
	if role == "" {
		edit.Unlabel = []string{"role"}
	}
	w.hub.SetAgent(h.id, edit)
	w.known.assign(h.id, facts{cmp.Or(name, w.known.facts[h.id].name), role, time.Now()})
	h.promised = nil
}

func (w *world) revoke(h *host) {
	w.reach("a revocation")
	w.note("    of %s", h)
	rig.Must(w.hub.Fleet.Revoke(w.ctx, operator, string(h.id)))
	w.known.barred[h.id], h.promised = true, nil
	w.known.revoke(func(cert *certificate) bool { return cert.agent == h.id })
}

// setRule makes a new edition of a rule, which no host has had.
func (w *world) setRule(name workload.Name, role string, revoke bool) {
	next := rule{role, len(w.trace)}
	w.note("the rule %s is %+v, revoke %t", name, next, revoke)
	_, err := w.hub.WorkloadRules.Add(w.ctx, operator, workloads.AddRequest{
		Rule: workload.Rule{
			Name: name, Hosts: workload.Hosts{All: role == "", Labels: roleLabel(role)}, Callers: workload.Callers{User: fmt.Sprint("user", next.edition)},
			Path: workload.Template(fmt.Sprintf("/%s/%d", name, next.edition)), DNS: []workload.Template{"{name}.example.org"}, Life: span.Span(life),
		},
		Replace: true, EditOptions: workloads.EditOptions{Revoke: revoke},
	})
	w.must(err)
	_, existed := w.known.rules[name]
	w.known.rules[name] = next
	w.edited(name, revoke, existed)
	if w.known.cas.current == "" {
		bundle := w.hubBundle()
		w.known.cas.current, w.known.tokenKeys.current = casIn(bundle)[0], tokenKeysIn(bundle)[0]
	}
}

func (w *world) removeRule(name workload.Name, revoke bool) {
	w.reach("a rule was removed")
	w.note("    %s, revoke %t", name, revoke)
	rig.Must(w.hub.WorkloadRules.Remove(w.ctx, operator, workloads.RemoveRequest{Name: name, EditOptions: workloads.EditOptions{Revoke: revoke}}))
	delete(w.known.rules, name)
	w.edited(name, revoke, true)
}

func (w *world) edited(name workload.Name, revoke, existed bool) {
	if revoke {
		w.known.revoke(func(cert *certificate) bool { return cert.name == name })
	}
	if revoke && existed {
		w.reach("an edit that revokes")
	}
	for _, h := range w.hosts { // any edit also ends what a restore had lost
		maps.DeleteFunc(h.promised, func(_ workload.Name, cert *x509.Certificate) bool {
			return !w.known.stillGiven(w.issued[pki.SerialOf(cert)])
		})
	}
	w.lostEdits = false
}

func (w *world) hubBundle() workload.Bundle {
	var bundle workload.Bundle
	signature := rig.Must(jose.ParseSignedCompact(string(rig.Must(w.hub.WorkloadBundle())), []jose.SignatureAlgorithm{jose.ES384}))
	rig.Check(json.Unmarshal(signature.UnsafePayloadWithoutVerification(), &bundle))
	return bundle
}

func (w *world) keysFor(purpose ca.Purpose) (known *keys, in func(workload.Bundle) []keyID) {
	if purpose == ca.ForWorkloadCA {
		return &w.known.cas, casIn
	}
	return &w.known.tokenKeys, tokenKeysIn
}

func (w *world) prepareKey(purpose ca.Purpose) {
	w.reach("prepare " + string(purpose))
	known, in := w.keysFor(purpose)
	w.must(w.hub.PrepareKey(w.ctx, operator, purpose, ca.NextKey{}))
	added := slices.DeleteFunc(in(w.hubBundle()), func(id keyID) bool { return slices.Contains(known.all(), id) })
	if len(added) != 1 {
		w.fail("preparing a key added %d to the bundle", len(added))
		w.t.FailNow()
	}
	known.prepared = added[0]
}

func (w *world) switchKey(purpose ca.Purpose) {
	w.reach("switch " + string(purpose))
	known, _ := w.keysFor(purpose)
	w.hub.NoteBackup()
	w.must(w.hub.SwitchKey(w.ctx, operator, purpose, false))
	*known = keys{current: known.prepared, former: append(known.former, known.current)}
}

func (w *world) retireKeys(purpose ca.Purpose, force bool) {
	known, _ := w.keysFor(purpose)
	err := w.hub.RetireKey(w.ctx, operator, purpose, pki.Fingerprint{}, force)
	if !force && fault.CodeOf(err) == fault.Conflict {
		w.reach("a retirement was refused")
		return
	}
	w.must(err)
	w.reach("retire " + string(purpose))
	for cert, revoked := range w.known.revoked {
		if !force && !revoked && time.Now().Before(cert.NotAfter) && slices.Contains(known.former, keyID(cert.AuthorityKeyId)) {
			w.fail("a CA was retired under the unexpired %s", namesIn(cert.Certificate))
		}
	}
	if known.former = nil; purpose == ca.ForWorkloadCA {
		w.releasePromises()
	}
}

// releasePromises is for the loss of a CA, after which its certificates are of no use.
func (w *world) releasePromises() {
	for _, h := range w.hosts {
		h.promised = nil
	}
}

// switchHubKeys replaces the Hub's CA and signer. No host could follow a restore from before that.
func (w *world) switchHubKeys() {
	w.reach("a new CA and signer of the Hub")
	w.must(w.hub.PrepareCA(w.ctx, operator, pki.EncodeCertificates(w.hub.NextCA()...), nil))
	w.must(w.hub.PrepareSigner(w.ctx, operator, "", nil))
	w.hub.NoteBackup()
	w.must(w.hub.SwitchCA(w.ctx, operator))
	w.must(w.hub.SwitchSigner(w.ctx, operator))
	w.signers++
	w.backups = nil
	w.backUp()
}

func (w *world) restartHub() {
	rig.Check(w.hub.Restart())
	w.connectBus()
}

type backup struct {
	archive []byte
	known   knowledge
}

func (w *world) backUp() {
	var file bytes.Buffer
	w.must(setup.Backups{Store: w.hub.Store, Ring: w.hub.Ring, Now: w.hub.Now}.Write(w.ctx, operator, &file))
	w.backups = append(w.backups, backup{file.Bytes(), w.known.clone()})
	w.note("backup %d", len(w.backups))
}

// restore takes any backup, even one from a past that an earlier restore undid.
func (w *world) restore(number int) {
	w.reach("a restore")
	w.note("    of backup %d", number+1)
	from := w.backups[number]
	w.must(w.hub.Store.Close())
	w.hub.Wipe()
	rig.Must(w.hub.Site().Restore(w.ctx, rig.Must(setup.OpenArchive(bytes.NewReader(from.archive)))))
	w.restartHub()
	if !slices.Equal(from.known.cas.all(), w.known.cas.all()) {
		w.reach("a restore changed the workload CAs")
		w.releasePromises()
	}
	w.known, w.lostEdits = from.known.clone(), true
}
