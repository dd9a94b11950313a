package sqlstore

import (
	"cmp"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

const urlHint = "the form is postgres://USER:PASSWORD@HOST:PORT/DATABASE; in a name or password, write @ / ? # % as %40 %2F %3F %23 %25"

var postgresDialect = strings.NewReplacer(
	" WITHOUT ROWID", "",
	" INTEGER PRIMARY KEY", " BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
	" TEXT", ` TEXT COLLATE "C"`, // by bytes, as SQLite and Go order text
	" BLOB", " BYTEA",
	nextEventSeq, "DEFAULT",
	withOwnSeq, "OVERRIDING SYSTEM VALUE",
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
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], "scout-hub")
	// Any error from the server closes the connection, so that a Hub leaves a server that a failover made read-only.
	config.OnPgError = func(*pgconn.PgConn, *pgconn.PgError) bool { return false }
	each := splitHosts(config)
	var names []string
	for _, host := range each {
		names = append(names, net.JoinHostPort(host.Host, strconv.Itoa(int(host.Port))))
		if len(each) == 1 {
			host.ConnectTimeout = cmp.Or(host.ConnectTimeout, 10*time.Second)
			continue
		}
		// A standby is not even read from, since it may lack a revocation.
		if host.ConnectTimeout = cmp.Or(host.ConnectTimeout, 3*time.Second); host.ValidateConnect == nil {
			host.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
		}
	}
	start, open := new(atomic.Int64), &sockets{open: map[*socket]bool{}}
	return database{
		connector: newHosts(each, start, open), bulkConnector: newHosts(each, start, nil), sockets: open,
		name:      "PostgreSQL at " + strings.Join(names, ","),
		hint:      "check that it is running and can be reached from this host",
		stallHint: "look for a synchronous standby that is down, a slow disk, or a session that holds a lock",
		dialect:   postgresDialect,
		lockWrite: takeLock("10s"), lockMigration: takeBulkLock("10s"), lockImport: takeBulkLock("10min"),
	}, nil
}

// explainPostgres returns nil for an error that may be transient.
func (d *database) explainPostgres(err *pgconn.PgError) error {
	switch class := err.Code[:min(2, len(err.Code))]; {
	case err.Code == "53100":
		return d.full(err)
	case err.Code == "25006":
		return d.readOnly(err)
	case err.Code == "42P05" || err.Code == "26000": // a prepared statement is there already, or is missing
		return because(ports.ErrPooler, d.unavailable(err, "it is behind a pooler in transaction mode, such as PgBouncer").
			Hint("connect to PostgreSQL directly, or set the pooler's pool_mode to session"))
	case err.Code == "55P03":
		return d.unavailable(err, "another session holds a lock").Hint("let any backup finish, and try again")
	case class == "28" || class == "3D" || class == "3F" || err.Code == "42501":
		return fault.Unreachable.Errorf("%s refuses this Hub: %w", d.name, err).Code(fault.Unavailable).
			Hint("check the URL's user and password, and that the database exists and is that user's own")
	case class == "22" || class == "23" || class == "42" || class == "54":
		return d.rejected(err)
	}
	return nil
}
