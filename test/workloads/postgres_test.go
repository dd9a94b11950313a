package workloads

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

func followPostgreSQL(r *reader) {
	// initdb wants a user that has a name.
	const nobody user = 65534
	t, bin := r.t, ""
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin"); len(found) > 0 {
		bin = found[len(found)-1] + "/"
	}
	rig.Need(t, bin+"initdb", "psql")
	dir, addr := nobody.home(t), rig.FreeAddr(t)
	ip, port, _ := net.SplitHostPort(addr)
	r.words["--unix-user postgres"], r.words["sudo -u postgres"], r.words["/var/lib/postgresql"] = "--unix-user "+nobody.String(), nobody.sudo(t), dir
	r.addRules(shortLife)
	nobody.command(t, bin+"initdb", "--pgdata", dir+"/data", "--username=postgres", "--no-sync", "--locale=C").Run(t).OK()
	write(dir+"/data/postgresql.conf", fmt.Sprintf("port = %s\nunix_socket_directories = '%s'\ndynamic_shared_memory_type = mmap\nshared_buffers = 8MB\nfsync = off\n", port, dir)+
		r.block("ini", 1, "'*'", "'"+ip+"'", "/var/lib/postgresql", dir))
	write(dir+"/data/pg_hba.conf", "local all postgres trust\n"+r.block("text", 1))

	local := r.shell(append(join(t, r.hub, "web-01", "web").await("db").endpoint(), "PGHOST="+dir, "PGPORT="+port, "PGUSER=postgres"))
	r.watch(local, r.heading, 2, dir+"/tls/crl.pem")
	server := serve(t, nobody.command(t, bin+"postgres", "-D", dir+"/data"), addr)
	rig.Eventually(t, "PostgreSQL to be ready", func() bool { return strings.Contains(server.Log(), "ready to accept connections") })
	r.page.Step(local, r.heading, 3).OK()

	r.check(guarded{
		Process: server, answer: "shop", forbidden: `certificate authentication failed for user "shop"`,
		call: func(home string, pairs ...string) programs.Result {
			return r.page.Step(r.shell([]string{"PGHOSTADDR=" + ip, "PGPORT=" + port}, append(pairs, "/home/shop", home)...), r.heading, 4)
		},
		presents: func(home string) *x509.Certificate {
			config := rig.Must(pgconn.ParseConfig("postgres://shop@" + addr + "/postgres?sslmode=require"))
			config.TLSConfig.Certificates = []tls.Certificate{pairIn(home + "/tls")}
			conn := rig.Must(pgconn.ConnectConfig(t.Context(), config))
			defer conn.Close(t.Context())
			return conn.Conn().(*tls.Conn).ConnectionState().PeerCertificates[0]
		},
	})
}
