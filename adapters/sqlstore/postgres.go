package sqlstore

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"

	"cyphers.example/scout/domain/fault"
)

const urlHint = "the form is postgres://USER:PASSWORD@HOST:PORT/DATABASE; in a name or password, write @ / ? # % as %40 %2F %3F %23 %25"

// takeLock takes the writers' lock, whose key spells "scouthub". The idle timeout releases the lock if
// this Hub freezes or loses its network. Commits are synced even if the server's default is not to.
const takeLock = `SET LOCAL idle_in_transaction_session_timeout = '%s';
	SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off';
	SELECT pg_advisory_xact_lock(x'73636f7574687562'::bigint)`

var postgresDialect = strings.NewReplacer(
	" WITHOUT ROWID", "",
	" INTEGER PRIMARY KEY", " BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
	" TEXT", ` TEXT COLLATE "C"`, // by bytes, as SQLite and Go order text
	" BLOB", " BYTEA",
	" json_each(", " json_array_elements(",
	"unixepoch('subsec')", "extract(epoch FROM clock_timestamp())",
)

// openPostgres takes a URL without its scheme.
func openPostgres(address string) (database, error) {
	// Neither the URL nor the parser's error is echoed. A stray @ would put a part of the password into the host
	// or database name, which messages do show.
	at, end := strings.LastIndex(address, "@"), strings.IndexAny(address, "/?#")
	if strings.Count(address, "@") > 1 || 0 <= end && end < at {
		return database{}, fault.Usage.Errorf("the database URL is ambiguous: it has @ / ? or # in a name or password").Hint("%s", urlHint)
	}
	config, err := pgx.ParseConfig("postgres://" + address)
	if err != nil {
		return database{}, fault.Usage.Errorf("the database URL is malformed, has a bad option, or names a file that cannot be read").Hint("%s", urlHint)
	}
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 10*time.Second)
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "scout-hub")
	// Any error from the server closes the connection, so that a Hub leaves a server that a failover made read-only.
	config.OnPgError = func(*pgconn.PgConn, *pgconn.PgError) bool { return false }
	// A ping finds a connection that died while it was idle, and database/sql then dials a new one.
	ping := stdlib.OptionShouldPing(func(_ context.Context, conn stdlib.ShouldPingParams) bool {
		return conn.IdleDuration > 10*time.Millisecond
	})
	return database{
		connector: stdlib.GetConnector(*config, ping),
		name:      "PostgreSQL at " + net.JoinHostPort(config.Host, strconv.Itoa(int(config.Port))),
		hint:      "check that it is running and can be reached from this host",
		dialect:   postgresDialect,
		lockWrite: fmt.Sprintf(takeLock, "10s"),
		lockBulk:  fmt.Sprintf(takeLock, "10min"),
	}, nil
}

// explainPostgres returns nil for an error that may be transient.
func (d *database) explainPostgres(err *pgconn.PgError) error {
	switch class := err.Code[:min(2, len(err.Code))]; {
	case err.Code == "53100":
		return d.full(err)
	case class == "28" || class == "3D" || class == "3F" || err.Code == "42501":
		return fault.Unreachable.Errorf("%s refuses this Hub: %w", d.name, err).Code(fault.Unavailable).
			Hint("check the URL's user and password, and that the database exists and is that user's own")
	case class == "22" || class == "23" || class == "42" || class == "54":
		return d.rejected(err)
	}
	return nil
}
