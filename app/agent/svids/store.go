package svids

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"crypto/x509"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
)

const (
	recordFormat = 1
	// lastSaveTimeout bounds the save of what changed just before Scout was told to stop.
	lastSaveTimeout = 5 * time.Second
)

// record is the stored file. It is no part of the host's identity: if it is lost or damaged, Scout fetches it all again.
type record struct {
	Format int               `json:"format"`
	Agent  identity.AgentID  `json:"agent_id"`
	Seen   workload.Versions `json:"seen"`
	workload.Trust
	SignerKey  string           `json:"signer,omitempty"`
	Identities []storedIdentity `json:"identities"`
	storedKeys
}

type storedIdentity struct {
	workload.Identity
	// Chain is DER, one certificate after the other.
	Chain    []byte            `json:"chain,omitempty"`
	Given    workload.Versions `json:"given"`
	Disputed bool              `json:"disputed,omitempty"`
	Replace  bool              `json:"replace,omitempty"`
}

// Load serves what is stored, with or without a Hub. A device that cannot open the keys is a warning, and Run tries again.
func (k *Keeper) Load(ctx context.Context) {
	var content []byte
	err := k.cfg.UseDir(ctx, func(dir ports.WorkloadDir) (err error) {
		content, err = dir.LoadWorkloads()
		return err
	})
	if err != nil {
		k.cfg.Log.Warn("the stored workload identities cannot be read, and are fetched again", "error", err)
	}
	if err != nil || content == nil {
		return
	}
	stored, err := k.restore(content)
	if err != nil {
		k.cfg.Log.Warn("the stored workload identities are not used, and are fetched again", "error", err)
		_ = k.cfg.UseDir(ctx, ports.WorkloadDir.DeleteWorkloads) // if it stays, it is refused again
		return
	}
	k.vault.written, k.vault.locked = stored, &stored.storedKeys
	k.cfg.Warn(NotStored, k.unlock(ctx))
	k.mu.Lock()
	defer k.mu.Unlock()
	k.publish()
}

// Inspect shows a stored file in Status and the warnings. It touches no device. After it, only Status may be called.
func (k *Keeper) Inspect(content []byte) {
	if _, err := k.restore(content); err != nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, e := range k.entries {
		e.locked = false
	}
	k.publish()
}

// restore verifies a stored file as it did the Hub's replies. The entries are locked.
func (k *Keeper) restore(content []byte) (*record, error) {
	host, _ := k.cfg.Host.Identity()
	var r record
	switch err := json.Unmarshal(content, &r); {
	case err != nil || r.Format != recordFormat:
		return nil, errors.New("the file is damaged, or from a later release")
	case host.Cert == nil || r.Agent != host.State.AgentID:
		return nil, errors.New("they are another agent's")
	case r.Bundle != "" && r.SignerKey != host.State.SignerKey && len(host.State.Successions) == 0:
		return nil, errors.New("their bundle is from another signer")
	}
	var held trust
	if r.Bundle != "" {
		var err error
		if held, err = held.withBundle(r.Bundle, r.SignerKey, identity.URIOf(host.Cert).TrustDomain()); err != nil {
			return nil, err
		}
		if held.chooseCRLs(nil, r.CRLs, k.cfg.Now()) != nil {
			r.Seen.CRL = 0 // so they are fetched again
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	uptime := k.cfg.Uptime()
	k.known, k.entries, k.trust, k.seen = true, nil, held, r.Seen
	k.schedule = schedule{heard: r.Seen, next: k.nextRecheck(uptime)}
	for _, id := range r.Identities {
		e := &entry{Identity: id.Identity, given: id.Given, disputed: id.Disputed}
		if chain, _ := x509.ParseCertificates(id.Chain); len(chain) > 0 && id.CheckCertificate(chain, chain[0].PublicKey, held.anchors) == nil {
			e.install(chain, nil, uptime)
			e.locked, e.replace, e.heldUntil = true, id.Replace, 0
		}
		if k.entries = append(k.entries, e); e.disputed {
			k.schedule.next = 0
		}
	}
	return &r, nil
}

// unlock gives the stored keys to the entries that still wait for them.
func (k *Keeper) unlock(ctx context.Context) error {
	plain, err := k.vault.open(ctx, k.cfg.Keys, *k.vault.locked)
	if err != nil {
		return fault.KindOf(err).Errorf("cannot open the stored keys of the workloads: %w", err)
	}
	k.vault.locked = nil
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, der := range plain {
		parsed, _ := x509.ParsePKCS8PrivateKey(der) // a damaged key is fetched again
		key, ok := parsed.(crypto.Signer)
		for _, e := range k.entries {
			if ok && e.locked && pki.SameKey(key.Public(), e.chain[0].PublicKey) {
				e.key, e.locked = key, false
			}
		}
	}
	k.publish()
	return nil
}

func (k *Keeper) keepSaving(ctx context.Context) {
	var retry backoff
	for ctx.Err() == nil {
		_, changed := k.cfg.Host.Identity()
		err := k.saveIfDue(ctx)
		if ctx.Err() != nil {
			return
		}
		k.cfg.Warn(NotStored, err)
		pause := never
		switch {
		case err != nil:
			retry.failed(err, time.Minute, 0)
			pause = max(retry.until, minPause)
		case k.vault.written != nil && len(k.vault.written.Identities) > 0:
			retry, pause = backoff{}, pollInterval
		}
		sleep(ctx, pause, k.wakeSave, changed)
	}
}

func (k *Keeper) saveLast(ctx context.Context) {
	k.mu.Lock()
	due := k.unsaved
	k.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSaveTimeout)
	defer cancel()
	if due {
		_ = k.saveIfDue(ctx) // the next start fetches what is lost
	}
}

// saveIfDue also writes the file again if it was deleted, or if the host's key has moved to another store.
func (k *Keeper) saveIfDue(ctx context.Context) error {
	host, _ := k.cfg.Host.Identity()
	if host.Cert == nil {
		return nil
	}
	home, err := k.vault.locate(k.cfg.Keys, host.Key)
	if err != nil {
		return err
	}
	var locked error
	if k.vault.locked != nil {
		locked = k.unlock(ctx)
	}
	lost := false
	if written := k.vault.written; written != nil {
		err := k.cfg.UseDir(ctx, func(dir ports.WorkloadDir) error {
			lost = locked == nil && written.Store != home.Store || !dir.HasWorkloads()
			return nil
		})
		if err != nil {
			return err
		}
	}
	k.mu.Lock()
	due := k.unsaved || lost
	k.unsaved = false
	k.mu.Unlock()
	if !due {
		return locked
	}
	if err = k.save(ctx, host.State.AgentID, home); err != nil {
		k.mu.Lock()
		k.unsaved = true
		k.mu.Unlock()
		return fault.KindOf(err).Errorf("the workloads' identities may not last through a restart: %w", err)
	}
	if k.vault.locked == nil {
		return nil
	}
	return locked
}

func (k *Keeper) save(ctx context.Context, agent identity.AgentID, home ports.KeyLocation) error {
	r, plain, epoch, anyLocked := k.toRecord(agent)
	var sealErr error
	r.storedKeys, sealErr = k.vault.close(ctx, &k.cfg, home, plain)
	notice := inMemory(sealErr)
	k.mu.Lock()
	k.inMemory = notice
	k.mu.Unlock()
	if notice != nil {
		sealErr = nil
	}
	// Keys that a device has yet to open stay until there are new ones, or nothing waits for them.
	if locked := k.vault.locked; locked != nil && r.Keys == nil && anyLocked {
		r.storedKeys = *locked
	} else {
		k.vault.locked = nil
	}
	if r.Keys == nil {
		for i := range r.Identities {
			r.Identities[i].Chain = nil
		}
	}
	content, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return cmp.Or(k.cfg.UseDir(ctx, func(dir ports.WorkloadDir) error {
		if !k.stillCurrent(epoch, agent, home) {
			return nil // that change causes another save
		}
		err := dir.SaveWorkloads(content)
		if err == nil {
			k.vault.written = r
		} else if r.withdraws(k.vault.written) && dir.DeleteWorkloads() == nil {
			k.vault.written = nil // a full disk must not bring a withdrawn identity back at the next start
		}
		return err
	}), sealErr)
}

func (k *Keeper) toRecord(agent identity.AgentID) (r *record, keys [][]byte, epoch int, anyLocked bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	r = &record{Format: recordFormat, Agent: agent, Seen: k.seen, Trust: k.trust.Trust, SignerKey: k.trust.signerKey}
	for _, e := range k.entries {
		var chain bytes.Buffer
		for _, cert := range e.chain {
			chain.Write(cert.Raw)
		}
		r.Identities = append(r.Identities, storedIdentity{e.Identity, chain.Bytes(), e.given, e.disputed, e.replace})
		if e.key != nil {
			der, _ := x509.MarshalPKCS8PrivateKey(e.key) // an ECDSA key always encodes
			keys = append(keys, der)
		}
		anyLocked = anyLocked || e.locked
	}
	return r, keys, k.epoch, anyLocked
}

// stillCurrent keeps plain keys out of a directory whose host has just moved into a device, and old keys out of a new host's.
func (k *Keeper) stillCurrent(epoch int, agent identity.AgentID, home ports.KeyLocation) bool {
	host, _ := k.cfg.Host.Identity()
	now, err := k.vault.locate(k.cfg.Keys, host.Key)
	k.mu.Lock()
	defer k.mu.Unlock()
	current := err == nil && host.State.AgentID == agent && now.Store == home.Store && k.epoch == epoch
	k.unsaved = k.unsaved || !current
	return current
}

// withdraws reports whether an identity of an earlier record, which may be nil, is gone or changed.
func (r *record) withdraws(earlier *record) bool {
	return earlier != nil && slices.ContainsFunc(earlier.Identities, func(had storedIdentity) bool {
		return !slices.ContainsFunc(r.Identities, func(has storedIdentity) bool { return has.Digest() == had.Digest() })
	})
}
