package ca

import (
	"context"
	"strings"

	"cyphers.example/scout/app/state"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
	"cyphers.example/scout/ports"
)

// errHardware guards what a reference can do: load a module, and read a file as a PIN.
var errHardware = fault.Denied.Errorf("only a command on the Hub's host may name a hardware key or store, since that loads code into the Hub").
	Code(fault.Forbidden).Hint("run it there with --data-dir, and without --user or --admin-url")

// RequestCA makes the next CA's key, and returns a PEM request for a root to sign.
// With no store given, the key is made beside the current CA's.
func (a *Authority) RequestCA(ctx context.Context, by audit.Origin, store ports.KeyStore) ([]byte, error) {
	store, err := a.chooseStore(by, store, a.view.Load().current.key)
	if err != nil {
		return nil, err
	}
	return Request(ctx, a.config.Keys, a.config.Ring, store, "")
}

// PrepareCA tries out a CA and makes it the next, in place of any that was prepared before.
// With no key given it looks in the ring, where RequestCA and Request leave one.
func (a *Authority) PrepareCA(ctx context.Context, by audit.Origin, chainPEM []byte, ref ports.KeyRef) error {
	certs, err := pki.ParseCertificates(chainPEM)
	if err != nil {
		return err
	}
	if err := a.checkRef(by, ref); err != nil {
		return err
	}
	chain, key, err := openSupplied(ctx, a.config.Keys, a.config.Ring, certs, ref)
	if err != nil {
		return err
	}
	if err := (pki.Issuer{Chain: chain, Key: key}).TryOut(a.TrustDomain(), a.hosts, a.config.Now()); err != nil {
		return err
	}
	return a.prepare(ctx, by, "ca.prepare", caHolder(chain, Prepared), key)
}

// PrepareSigner makes a key the next policy signer, in place of any that was prepared before.
// With no key given it makes one: in the store given, or else beside the current signer's.
func (a *Authority) PrepareSigner(ctx context.Context, by audit.Origin, store ports.KeyStore, ref ports.KeyRef) error {
	key, err := a.signerKey(ctx, by, store, ref)
	if err != nil {
		return err
	}
	if _, err := policy.NewSignerSuccession(key.Public(), key); fault.KindOf(err) == fault.KeyStore {
		return err
	} else if err != nil {
		return fault.Usage.Errorf("the key cannot sign a policy: %w", err).Code(fault.Malformed).Hint("a policy signer's key is P-384")
	}
	return a.prepare(ctx, by, "signer.prepare", holder{Key: publicKey{key.Public()}, Stage: Prepared}, key)
}

func (a *Authority) signerKey(ctx context.Context, by audit.Origin, store ports.KeyStore, ref ports.KeyRef) (ports.Key, error) {
	if len(ref) > 0 {
		if store != "" {
			return nil, fault.Usage.Errorf("both a key and a store to make one in are given").Code(fault.Malformed).Hint("give one of them")
		}
		if err := a.checkRef(by, ref); err != nil {
			return nil, err
		}
		key, err := a.config.Keys.Open(ctx, ref)
		return key, givenKeyError(err)
	}
	store, err := a.chooseStore(by, store, a.view.Load().signer)
	if err != nil {
		return nil, err
	}
	return a.config.Keys.Create(ctx, store, a.config.Ring.Owner())
}

// prepare saves the key first, so that the database never names one that no Hub has.
func (a *Authority) prepare(ctx context.Context, by audit.Origin, action audit.Action, next holder, key ports.Key) error {
	return a.settle(ctx, a.record.Update(ctx, func(r *record) ([]audit.Event, error) {
		own, other := &r.CAs, r.Signers
		if next.Chain == nil {
			own, other = &r.Signers, r.CAs
		}
		if own.used().holds(next.keyID()) || other.holds(next.keyID()) {
			return nil, fault.Usage.Errorf("the key of the %s has been used before, by a CA or a signer of this deployment", next).
				Code(fault.Conflict).Hint("use a new key: hosts never go back to one that was replaced")
		}
		earlier := own.at(Prepared)
		if earlier != nil && earlier.pin() != next.pin() && earlier.Chain != nil {
			if err := a.checkUnused(ctx, *earlier, "switch to it first, or revoke them"); err != nil {
				return nil, err
			}
		}
		if err := saveKey(a.config.Ring, key); err != nil {
			return nil, err
		}
		if earlier != nil && earlier.same(next) {
			return nil, state.ErrUnchanged
		}
		*own = append(own.used(), next)
		return []audit.Event{by.Did(action, a.config.Now(), "prepared the %s", next)}, nil
	}))
}

// chooseStore follows the key that is being replaced, so that none moves to a weaker store unasked.
func (a *Authority) chooseStore(by audit.Origin, asked ports.KeyStore, replaced *key) (ports.KeyStore, error) {
	if name := strings.TrimSpace(string(asked)); name != "" {
		if name != string(ports.FileKey) && !onThisHost(by) {
			return "", errHardware
		}
		return asked, nil
	}
	ref, err := a.config.Ring.Load(replaced.id)
	if err != nil {
		return "", fault.LocalState.Errorf("cannot tell from %s where to make the next key: %w", keyFile(replaced.id), err).
			Code(fault.Conflict).Hint("name a key store")
	}
	home, err := a.config.Keys.Locate(ref)
	return home.Store, err
}

func (a *Authority) checkRef(by audit.Origin, ref ports.KeyRef) error {
	if len(ref) == 0 || onThisHost(by) {
		return nil
	}
	home, err := a.config.Keys.Locate(ref)
	if err == nil && home.Kind != ports.FileKey {
		return errHardware
	}
	return givenKeyError(err)
}

func onThisHost(by audit.Origin) bool { return by.Actor == audit.Actor(account.Node) }

// givenKeyError blames the input, since the key came from the operator and not from the data directory.
func givenKeyError(err error) error {
	if fault.KindOf(err) == fault.LocalState {
		return fault.Usage.Errorf("cannot use the key given: %w", err).Code(fault.Malformed)
	}
	return err
}
