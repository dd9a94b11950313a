// Package state keeps a Hub's local copies of the documents that all Hubs share, and watches
// for changes to them. The copies serve while the database is unreachable.
package state

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/jsondoc"
	"cyphers.example/scout/ports"
)

// ErrUnchanged is what an edit returns to end an Update, with no error and nothing written.
var ErrUnchanged = errors.New("nothing to change")

// Document is the local copy of one versioned JSON document.
type Document[T any] struct {
	store ports.Documents
	name  ports.DocumentName
	blank func() T
	local atomic.Pointer[versioned[T]]
}

type versioned[T any] struct {
	version int64
	value   T
	read    []byte // the JSON that value was decoded from
}

// Open reads a document. blank gives the value of one that was never written, and of any field that it lacks.
func Open[T any](ctx context.Context, store ports.Documents, name ports.DocumentName, blank func() T) (*Document[T], error) {
	d := &Document[T]{store: store, name: name, blank: blank}
	d.local.Store(&versioned[T]{value: blank()})
	return d, d.Refresh(ctx)
}

// Get returns the local copy, which is shared and must not be changed.
func (d *Document[T]) Get() T { return d.local.Load().value }

// Version is that of the local copy: 0 if the document was never written.
func (d *Document[T]) Version() int64 { return d.local.Load().version }

// Refresh loads the stored version.
func (d *Document[T]) Refresh(ctx context.Context) error {
	before := d.local.Load()
	stored, err := d.read(ctx)
	if err == nil {
		d.setLocal(stored, before)
	}
	return err
}

// Update applies an edit to the stored value by compare-and-set. If another writer came first, the
// edit runs again on its value. Fields that T does not have are kept, as jsondoc.Rewrite describes.
func (d *Document[T]) Update(ctx context.Context, edit func(*T) ([]audit.Event, error)) error {
	return d.update(ctx, func(v *versioned[T]) ([]audit.Event, error) { return edit(&v.value) })
}

// Seed writes the first version, and reports whether it did. After that the store owns the document.
func (d *Document[T]) Seed(ctx context.Context, value T, events ...audit.Event) (seeded bool, err error) {
	err = d.update(ctx, func(v *versioned[T]) ([]audit.Event, error) {
		if seeded = v.version == 0; !seeded {
			return nil, ErrUnchanged
		}
		v.value = value
		return events, nil
	})
	return seeded && err == nil, err
}

func (d *Document[T]) update(ctx context.Context, edit func(*versioned[T]) ([]audit.Event, error)) error {
	for {
		before := d.local.Load()
		next, err := d.read(ctx)
		if err != nil {
			return err
		}
		events, err := edit(next)
		if errors.Is(err, ErrUnchanged) {
			return d.Refresh(ctx)
		} else if err != nil {
			return err
		}
		body, err := jsondoc.Rewrite(next.read, next.value)
		if err != nil {
			return err
		}
		err = d.store.PutDocument(ctx, d.name, ports.Document{Version: next.version, Body: body}, events...)
		if err == nil {
			next.version++
			d.setLocal(next, before)
		}
		if !errors.Is(err, ports.ErrConflict) {
			return err
		}
	}
}

// UpdateBoth is Update for two documents that change as one.
func UpdateBoth[A, B any](ctx context.Context, store ports.DocumentSets, a *Document[A], b *Document[B], edit func(*A, *B) ([]audit.Event, error)) error {
	for {
		beforeA, beforeB := a.local.Load(), b.local.Load()
		nextA, errA := a.read(ctx)
		nextB, errB := b.read(ctx)
		if err := cmp.Or(errA, errB); err != nil {
			return err
		}
		events, err := edit(&nextA.value, &nextB.value)
		if err != nil {
			return err
		}
		bodyA, errA := jsondoc.Rewrite(nextA.read, nextA.value)
		bodyB, errB := jsondoc.Rewrite(nextB.read, nextB.value)
		if err := cmp.Or(errA, errB); err != nil {
			return err
		}
		err = store.PutDocuments(ctx, map[ports.DocumentName]ports.Document{
			a.name: {Version: nextA.version, Body: bodyA}, b.name: {Version: nextB.version, Body: bodyB},
		}, events...)
		if err == nil {
			nextA.version++
			nextB.version++
			a.setLocal(nextA, beforeA)
			b.setLocal(nextB, beforeB)
		}
		if !errors.Is(err, ports.ErrConflict) {
			return err
		}
	}
}

func (d *Document[T]) read(ctx context.Context) (*versioned[T], error) {
	doc, err := d.store.Document(ctx, d.name)
	if err != nil {
		return nil, err
	}
	stored := &versioned[T]{version: doc.Version, value: d.blank(), read: doc.Body}
	if doc.Version > 0 {
		if err := json.Unmarshal(doc.Body, &stored.value); err != nil {
			return nil, fault.LocalState.Errorf("the database's %s document is damaged: %w", d.name, err).
				Hint("restore a backup with `scout-hub restore`")
		}
	}
	return stored, nil
}

// setLocal replaces the local copy with a version that was read or written after before. A lower
// version counts too, since a failover to a lagging standby brings one. Versions are compared
// only if the database is empty, or if the local copy has changed meanwhile.
func (d *Document[T]) setLocal(next, before *versioned[T]) {
	if next.version > 0 && d.local.CompareAndSwap(before, next) {
		return
	}
	for {
		if local := d.local.Load(); local.version >= next.version || d.local.CompareAndSwap(local, next) {
			return
		}
	}
}
