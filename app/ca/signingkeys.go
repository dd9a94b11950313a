package ca

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"cyphers.example/scout/app/cluster"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
)

// SigningKeys opens and tests this Hub's keys, and replaces the deployment's.
type SigningKeys struct {
	source  *Source
	docs    ports.Documents
	keys    ports.Keys
	ring    ports.KeyRing
	agents  ports.Registry
	hubs    *cluster.Hubs
	refresh func(context.Context) error
	// hostTrust tells which hosts export a CA.
	hostTrust *HostTrust
	// connected may be nil.
	connected func(identity.AgentID) bool
	// checkNames may be nil.
	checkNames func(context.Context, pki.Chain) error
	// creating is held while the workloads' first keys are made.
	creating sync.Mutex
	// prepared is guarded by Authority.renewing.
	prepared preparedKeys
}

// Only a local operator may name hardware, because a reference can load a module and read any file as a PIN.
var errHardware = fault.Denied.Errorf("only a command on the Hub's host may name a hardware key or store, since that loads code into the Hub").
	Code(fault.Forbidden).Hint("run it there with --data-dir, and without --user or --admin-url")

func (s *SigningKeys) checkKeys(ctx context.Context, keys []*localKey) {
	var checks sync.WaitGroup
	for _, k := range keys {
		checks.Go(func() { k.check(ctx, s.keys, s.ring) })
	}
	checks.Wait()
}

// checkRequiredKeys names every CA and signer in use that this Hub cannot sign with. The workloads' keys only warn.
func (s *SigningKeys) checkRequiredKeys(ctx context.Context) (err error) {
	v := s.source.view()
	s.checkKeys(ctx, v.keys)
	for _, k := range v.record.signingKeys() {
		if k.entry().required() {
			err = errors.Join(err, v.keyError(k))
		}
	}
	return err
}

// keyError says why this Hub cannot sign with a key that is not retired. It is nil if it can.
func (v *view) keyError(k signingKey) error {
	if local := v.key(k.entry().id()); local != nil {
		if err := local.lastError(); err != nil {
			return fmt.Errorf("cannot sign as the %s %s: %w", k.entry().Stage, k, err)
		}
	}
	return nil
}

// openOrCreate opens the key that an operator gave, or else makes one to replace another.
func (s *SigningKeys) openOrCreate(ctx context.Context, by audit.Origin, store ports.KeyStore, ref ports.KeyRef, replaced *localKey) (ports.Key, error) {
	if len(ref) == 0 {
		store, err := s.chooseStore(by, store, replaced)
		if err != nil {
			return nil, err
		}
		return s.keys.Create(ctx, store, s.ring.Owner())
	}
	if store != "" {
		return nil, fault.Usage.Errorf("both a key and a store to make one in are given").Code(fault.Malformed).Hint("give one of them")
	}
	if err := s.checkRef(by, ref); err != nil {
		return nil, err
	}
	key, err := s.keys.Open(ctx, ref)
	return key, givenKeyError(err)
}

// chooseStore defaults to the store of the key that is replaced, so that no key moves to a weaker store unasked.
func (s *SigningKeys) chooseStore(by audit.Origin, asked ports.KeyStore, replaced *localKey) (ports.KeyStore, error) {
	if name := strings.TrimSpace(string(asked)); name != "" {
		if name != string(ports.FileKey) && !onThisHost(by) {
			return "", errHardware
		}
		return asked, nil
	}
	location, err := locateKey(s.keys, s.ring, replaced.id)
	return location.Store, err
}

func (s *SigningKeys) checkRef(by audit.Origin, ref ports.KeyRef) error {
	if len(ref) == 0 || onThisHost(by) {
		return nil
	}
	location, err := s.keys.Locate(ref)
	if err == nil && location.Kind != ports.FileKey {
		return errHardware
	}
	return givenKeyError(err)
}

func onThisHost(by audit.Origin) bool { return by.Actor == audit.Actor(account.Node) }

// givenKeyError reports a usage error, since the key came from the operator and not from the data directory.
func givenKeyError(err error) error {
	if fault.KindOf(err) == fault.LocalState {
		return fault.Usage.Errorf("cannot use the key given: %w", err).Code(fault.Malformed)
	}
	return err
}
