package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"cyphers.example/scout/ports"
)

const (
	probeTimeout = 5 * time.Second
	// A probe may fit on a disk where larger writes do not, or get its own session back from a pooler. So
	// these failures are reported for this long after any call has met one.
	intermittentFor = 15 * time.Second
	// recheckInterval is the least time between two checks of a whole file that was found damaged.
	recheckInterval = 15 * time.Second
)

// condition is what probes and other calls have learned of the database.
type condition struct {
	reads, writes         gate
	commits               atomic.Int64
	intermittent, damaged atomic.Pointer[finding]

	probing  sync.Mutex
	readOnly bool // at the last probe
}

type finding struct {
	err error
	at  time.Time
}

// note remembers the failures that a probe could miss.
func (c *condition) note(err error) error {
	switch {
	case errors.Is(err, ports.ErrDiskFull), errors.Is(err, ports.ErrPooler):
		c.intermittent.Store(&finding{err, time.Now()})
	case errors.Is(err, ports.ErrDamaged):
		c.damaged.CompareAndSwap(nil, &finding{err, time.Now()})
	}
	return err
}

// Probe implements ports.DatabaseProbe.
func (s *Store) Probe(ctx context.Context) error {
	s.condition.probing.Lock()
	defer s.condition.probing.Unlock()
	var err error
	if s.files != nil {
		err = s.probeSQLite(ctx)
	} else {
		err = s.probePostgres(ctx)
	}
	if met := s.condition.intermittent.Load(); err == nil && met != nil && time.Since(met.at) < intermittentFor {
		return met.err
	}
	return err
}

// within runs one step of a probe, and reports whether it ran out of time.
func (s *Store) within(ctx context.Context, step func(context.Context) error) (late bool, err error) {
	limited, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	began := time.Now()
	err = s.explain(step(limited))
	return err != nil && ctx.Err() == nil && (time.Since(began) >= probeTimeout || errors.Is(err, errNoAnswer) || isBusy(err)), err
}

// probeWrite closes the gate for writes while none finishes. A database that is only busy has committed others since
// the probe began, when they numbered commits.
func (s *Store) probeWrite(ctx context.Context, commits int64, write func(context.Context) error) error {
	late, err := s.within(ctx, write)
	switch {
	case !late:
		s.condition.writes.set(nil)
	case s.condition.commits.Load() != commits:
		s.condition.writes.set(nil)
		return nil
	default:
		err = s.stalled()
		s.condition.writes.set(err)
	}
	return err
}

// probeStatement rewrites a row that nothing else writes. It is one message and takes no part in the writers' lock,
// so a Hub that stalls during its probe holds nobody up.
const probeStatement = `SET TRANSACTION ISOLATION LEVEL READ COMMITTED; UPDATE migrations SET version = version WHERE version = 1`

func (s *Store) probePostgres(ctx context.Context) error {
	answered, commits := s.condition.reads.succeeded.Load(), s.condition.commits.Load()
	s.sockets.markSilent()
	late, err := s.within(ctx, func(ctx context.Context) error {
		_, err := schemaVersion(ctx, s.probes)
		return err
	})
	if late && s.condition.reads.succeeded.Load() != answered {
		// The server answers others. Either this Hub is short of CPU, or only some connections are dead.
		s.sockets.closeSilent()
		err = nil
	} else if late {
		err = s.noAnswer()
		s.condition.reads.set(err)
		s.condition.writes.set(err)
		s.sockets.closeAll() // or each would keep one more caller waiting
		return err
	}
	s.condition.reads.set(nil)
	if err != nil {
		s.condition.writes.set(nil)
		return err
	}
	err = s.probeWrite(ctx, commits, func(ctx context.Context) error {
		_, err := s.probes.ExecContext(ctx, probeStatement)
		return err
	})
	// Connections that only read would never notice that their server has stopped being the primary.
	if readOnly := errors.Is(err, ports.ErrReadOnly); readOnly != s.condition.readOnly {
		s.condition.readOnly = readOnly
		s.sockets.closeAll()
	}
	return err
}

func (s *Store) probeSQLite(ctx context.Context) error {
	if err := cmp.Or(s.files.watchContent(), s.checkFiles()); err != nil {
		s.condition.writes.set(nil)
		s.rescueLog(ctx)
		return err
	}
	if err := s.probeDamage(ctx); err != nil {
		return err
	}
	return s.probeWrite(ctx, s.condition.commits.Load(), func(ctx context.Context) error {
		return s.enqueue(ctx, &write{apply: (*transaction).stamp})
	})
}

// probeDamage reads the start of each table on a new connection, which has nothing cached. Once any
// call has found damage, only a check of the whole file clears it.
func (s *Store) probeDamage(ctx context.Context) error {
	if found := s.condition.damaged.Load(); found != nil {
		if time.Since(found.at) < recheckInterval {
			return found.err
		}
		var verdict string
		if err := s.backups.QueryRowContext(ctx, `PRAGMA quick_check(1)`).Scan(&verdict); err != nil || verdict != "ok" {
			s.condition.damaged.Store(&finding{found.err, time.Now()})
			return found.err
		}
		s.condition.damaged.Store(nil)
	}
	query := `SELECT 0`
	for _, table := range exported {
		query += ` + EXISTS (SELECT 1 FROM ` + table + ` NOT INDEXED)`
	}
	_, err := s.within(ctx, func(ctx context.Context) error { return s.backups.QueryRowContext(ctx, query).Scan(new(int64)) })
	if errors.Is(err, ports.ErrDamaged) {
		return err
	}
	return nil // the write shows any other cause
}
