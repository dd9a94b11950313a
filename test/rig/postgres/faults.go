package postgres

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
)

// Freeze suspends every process of the server until thaw is called. Its port still accepts connections.
func (s *Server) Freeze() (thaw func()) {
	s.t.Helper()
	pid := s.process.Process.Pid
	s.check(syscall.Kill(pid, syscall.SIGSTOP))
	children, err := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	signal := func(signal syscall.Signal) {
		for child := range strings.FieldsSeq(string(children)) {
			_ = syscall.Kill(rig.Must(strconv.Atoi(child)), signal) // it may have ended
		}
	}
	signal(syscall.SIGSTOP)
	thaw = func() {
		signal(syscall.SIGCONT)
		children = nil
		_ = s.process.Process.Signal(syscall.SIGCONT) // it may have ended
	}
	s.t.Cleanup(thaw)
	s.check(err)
	return thaw
}

// SetClock offsets the clock that a database shows to the sessions that start after the first call.
func SetClock(t testing.TB, url string, offset time.Duration) {
	t.Helper()
	Exec(t, url, `ALTER USER CURRENT_USER SET search_path = public, pg_catalog`, fmt.Sprintf(
		`CREATE OR REPLACE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql
		AS $$ SELECT pg_catalog.clock_timestamp() + interval '%d seconds' $$`, offset/time.Second))
}

// Set changes a setting of the whole server, also for the sessions that are open.
func (s *Server) Set(name, value string) {
	s.t.Helper()
	Exec(s.t, s.AdminURL(), "SET default_transaction_read_only = off", fmt.Sprintf("ALTER SYSTEM SET %s = '%s'", name, value), "SELECT pg_reload_conf()")
}
