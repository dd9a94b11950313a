package postgres

import (
	"os"
	"path/filepath"

	"cyphers.example/scout/test/rig"
)

// Standby starts a copy of the server that follows it. The server commits only what the copy has.
func (s *Server) Standby() *Server {
	s.t.Helper()
	standby := &Server{t: s.t, bin: s.bin, Addr: rig.FreeAddr(s.t), dir: rig.ShortTempDir(s.t), password: s.password}
	if os.Getuid() == 0 {
		s.check(os.Chown(standby.dir, nobody, nobody))
	}
	backup := standby.command("pg_basebackup", "--pgdata=data", "--dbname="+s.AdminURL(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	if output, err := backup.CombinedOutput(); err != nil {
		s.t.Fatalf("pg_basebackup: %v\n%s", err, output)
	}
	s.t.Cleanup(standby.Crash)
	standby.Resume()
	s.Set("synchronous_standby_names", "*")
	return standby
}

// Promote makes a standby a primary.
func (s *Server) Promote() {
	s.t.Helper()
	Exec(s.t, s.AdminURL(), "SELECT pg_promote()")
}

// Demote restarts a primary as a standby that follows nothing.
func (s *Server) Demote() {
	s.t.Helper()
	s.Stop()
	s.check(os.WriteFile(filepath.Join(s.dir, "data", "standby.signal"), nil, 0o644))
	s.Resume()
}
