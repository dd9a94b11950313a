// Package postgres runs the installed PostgreSQL in a temporary folder, on loopback.
package postgres

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"cyphers.example/scout/test/rig"
)

// nobody runs the server for root, whom PostgreSQL refuses.
const nobody = 65534

// Server is one PostgreSQL instance.
type Server struct {
	Addr string

	t        testing.TB
	bin, dir string
	password string
	process  *exec.Cmd
	ended    chan struct{}
}

// Start starts a new server, which ends with the test.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, bin: programsDir(), Addr: rig.FreeAddr(t), dir: rig.ShortTempDir(t), password: rand.Text()}
	rig.Need(t, filepath.Join(s.bin, "initdb"))
	if os.Getuid() == 0 {
		s.check(os.Chown(s.dir, nobody, nobody))
	}
	s.check(os.WriteFile(filepath.Join(s.dir, "password"), []byte(s.password), 0o644)) // the folder keeps others out
	// Text is ordered by a language's rules, as on most servers.
	initdb := s.command("initdb", "--pgdata=data", "--username=admin", "--pwfile=password", "--auth=scram-sha-256", "--no-sync",
		"--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en")
	if output, err := initdb.CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, output)
	}
	t.Cleanup(s.Crash)
	s.Resume()
	return s
}

// programsDir is where Debian keeps them. It is empty where they can only be on the PATH.
func programsDir() string {
	dirs, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(dirs) == 0 {
		return ""
	}
	return filepath.Dir(dirs[len(dirs)-1])
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), args...)
	cmd.Dir, cmd.Env = s.dir, []string{"PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGQUIT}
	if os.Getuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}

// Resume starts a server that was stopped, and waits until it answers.
func (s *Server) Resume() {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	s.check(err)
	defer log.Close()
	host, port, _ := strings.Cut(s.Addr, ":")
	process := s.command("postgres", "-D", "data", "-h", host, "-p", port, "-k", "", "-N", "400", "-c", "shared_buffers=32MB",
		// These leave nothing behind in the system's shared memory, and spare a restart from syncing each file.
		"-c", "dynamic_shared_memory_type=mmap", "-c", "recovery_init_sync_method=syncfs")
	process.Stderr = log
	s.check(process.Start())
	ended := make(chan struct{})
	s.process, s.ended = process, ended
	go func() {
		_ = process.Wait() // its log says why
		close(ended)
	}()
	rig.Eventually(s.t, "PostgreSQL to answer", func() bool {
		select {
		case <-ended:
			said, _ := os.ReadFile(log.Name())
			s.t.Fatalf("PostgreSQL ended:\n%s", said)
		default:
		}
		return run(s.AdminURL(), "SELECT") == nil
	})
}

// Stop shuts the server down as its service manager does.
func (s *Server) Stop() { s.end(syscall.SIGINT) }

// Crash ends the server with nothing more written, so that it must recover from its log.
func (s *Server) Crash() { s.end(syscall.SIGQUIT) }

func (s *Server) end(how syscall.Signal) {
	if s.process != nil {
		_ = s.process.Process.Signal(how) // it may have ended
		<-s.ended
	}
}

// NewDatabase returns the URL of an empty database, for an owner with no other privilege.
func (s *Server) NewDatabase(t testing.TB) string {
	t.Helper()
	name := "scout_" + strings.ToLower(rand.Text()[:8])
	Exec(t, s.AdminURL(), fmt.Sprintf("CREATE USER %s PASSWORD '%s'", name, s.password), fmt.Sprintf("CREATE DATABASE %[1]s OWNER %[1]s", name))
	return s.url(name, name)
}

// AdminURL is the superuser's.
func (s *Server) AdminURL() string { return s.url("admin", "postgres") }

func (s *Server) url(user, database string) string {
	return fmt.Sprintf("postgres://%s:%s@%s/%s", user, s.password, s.Addr, database)
}

// Exec runs statements in a database, one at a time.
func Exec(t testing.TB, url string, statements ...string) {
	t.Helper()
	if err := run(url, statements...); err != nil {
		t.Fatal(err)
	}
}

func run(url string, statements ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), rig.Timeout)
	defer cancel()
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	for _, statement := range statements {
		if _, err := conn.Exec(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

func (s *Server) check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}
