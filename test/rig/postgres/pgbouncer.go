package postgres

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"cyphers.example/scout/test/rig"
)

// PgBouncer starts that pooler in front of a database, in a pool mode, and returns the URL that leads through it.
func (s *Server) PgBouncer(database, mode string) string {
	s.t.Helper()
	rig.Need(s.t, "pgbouncer")
	addr := rig.FreeAddr(s.t)
	host, port, _ := strings.Cut(addr, ":")
	serverHost, serverPort, _ := strings.Cut(s.Addr, ":")
	users := fmt.Sprintf("%q %q\n", rig.Must(url.Parse(database)).User.Username(), s.password)
	config := fmt.Sprintf("[databases]\n* = host=%s port=%s\n[pgbouncer]\nlisten_addr = %s\nlisten_port = %s\nunix_socket_dir =\n"+
		"auth_type = scram-sha-256\nauth_file = users-%[4]s\npool_mode = %s\n", serverHost, serverPort, host, port, mode)
	s.check(os.WriteFile(filepath.Join(s.dir, "users-"+port), []byte(users), 0o644)) // the folder keeps others out
	s.check(os.WriteFile(filepath.Join(s.dir, "pgbouncer-"+port), []byte(config), 0o644))
	pooler := (&Server{dir: s.dir}).command("pgbouncer", "pgbouncer-"+port)
	s.check(pooler.Start())
	s.t.Cleanup(func() { _, _ = pooler.Process.Kill(), pooler.Wait() })
	pooled := strings.Replace(database, s.Addr, addr, 1)
	rig.Eventually(s.t, "PgBouncer to answer", func() bool { return run(pooled, "SELECT") == nil })
	return pooled
}
