package sqlstore

import (
	"context"
	"log/slog"
	"time"
)

// The key of the writers' lock spells "scouthub". A migration or a restore also holds "scoutbig", and is left to finish.
const (
	writersKey = `x'73636f7574687562'::bigint`
	bulkKey    = `x'73636f7574626967'::bigint`
)

// takeLock takes the writers' lock. The idle timeout releases it if this Hub freezes or loses its
// network. Commits are synced even if the server's default is not to.
func takeLock(idle string) string {
	return `SET LOCAL idle_in_transaction_session_timeout = '` + idle + `';
	SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
	SELECT pg_advisory_xact_lock(` + writersKey + `)`
}

// takeBulkLock gives up on a table that a backup is reading, since every Hub would wait behind it.
func takeBulkLock(idle string) string {
	return takeLock(idle) + `; SELECT pg_advisory_xact_lock(` + bulkKey + `); SET LOCAL lock_timeout = '5s'`
}

const (
	holderInterval = 500 * time.Millisecond
	// maxHold leaves time to notice and to act, so that no write waits 10 s for one Hub.
	maxHold = 7 * time.Second

	holders = `SELECT pid, virtualtransaction FROM pg_locks WHERE locktype = 'advisory' AND granted AND objsubid = 1
		AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
		AND (classid::bigint << 32 | objid::bigint) = `
	selectHolder = holders + writersKey + ` AND NOT EXISTS (` + holders + bulkKey + `)`
	// endHolder spares a session for which the database itself is working.
	endHolder = `SELECT pg_terminate_backend(pid) FROM (` + selectHolder + `) AS holder JOIN pg_stat_activity USING (pid)
		WHERE pid = $1 AND virtualtransaction = $2 AND wait_event_type = 'Client'`
)

// holder is a transaction that has the writers' lock.
type holder struct {
	pid         int64
	transaction string
}

// transactLocked runs work as the only writer. It watches the lock's holder only until it has the lock itself,
// since a slow transaction that holds up nobody may finish.
func (s *Store) transactLocked(ctx context.Context, lock string, work func(*transaction) error) error {
	stop := s.watchHolder(ctx)
	defer stop()
	return s.transact(ctx, s.writer, readWrite, lock, func(tx *transaction) error {
		stop()
		return work(tx)
	})
}

// watchHolder ends any session that keeps the writers' lock for maxHold while PostgreSQL waits for its Hub, until
// stop is called. No timeout of the server covers a Hub that stalls within a statement, or sends slowly.
func (s *Store) watchHolder(ctx context.Context) (stop func()) {
	if s.sockets == nil {
		return func() {}
	}
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(holderInterval, func() {
		var last holder
		for since := time.Now(); ctx.Err() == nil; time.Sleep(holderInterval) {
			// Cancelling a query would close its connection.
			found, err := lookupOne(context.WithoutCancel(ctx), s, func(h *holder) []any { return []any{&h.pid, &h.transaction} }, selectHolder)
			if err != nil || found != last {
				last, since = found, time.Now()
			} else if time.Since(since) >= maxHold {
				if ended, _ := lookupOne(context.WithoutCancel(ctx), s, itself[bool], endHolder, found.pid, found.transaction); ended {
					slog.Warn("ended the database session of a Hub that stalled while it held up all writes", "pid", found.pid)
				}
			}
		}
	})
	return func() { timer.Stop(); cancel() }
}
