package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"cyphers.example/scout/adapters/workloadapi"
	"cyphers.example/scout/adapters/workloadapi/client"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/workloadtest"
)

// TestMain keeps every socket of these tests off the machine's bus.
func TestMain(m *testing.M) {
	rig.Check(os.Setenv("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=/dev/null/no-bus"))
	m.Run()
}

var me, another = workload.Callers{User: strconv.Itoa(os.Geteuid())}, workload.Callers{User: "4999"}

// socket is a workload socket in this process, with a directory for a caller's files.
type socket struct {
	*workloadtest.Source
	t         *testing.T
	path, dir string
	stop      func()
}

func newSocket(t *testing.T) *socket {
	t.Parallel()
	base := rig.ShortTempDir(t)
	rig.OK(t, os.Chmod(base, 0o755))
	s := &socket{Source: workloadtest.NewSource(t), t: t, path: filepath.Join(base, "workload.sock"), dir: filepath.Join(base, "tls")}
	s.start()
	return s
}

func (s *socket) start() {
	server := rig.Must(workloadapi.Listen(s.path, s.Source))
	ctx, cancel := context.WithCancel(s.t.Context())
	done := make(chan error)
	go func() { done <- server.Serve(ctx) }()
	s.stop = sync.OnceFunc(func() { cancel(); rig.OK(s.t, <-done) })
	s.t.Cleanup(s.stop)
}

func (s *socket) command(args ...string) programs.Command {
	return programs.Command{Args: append([]string{"scout", "workload"}, args...), Env: []string{"SPIFFE_ENDPOINT_SOCKET=unix://" + s.path}}
}

func (s *socket) do(args ...string) programs.Result { return s.command(args...).Run(s.t) }

func (s *socket) read(name string) []byte {
	content, _ := os.ReadFile(filepath.Join(s.dir, name))
	return content
}

func (s *socket) holds(cert *x509.Certificate) bool {
	pair, err := tls.X509KeyPair(s.read("cert.pem"), s.read("key.pem"))
	return err == nil && pair.Leaf.Equal(cert)
}

// counted is a reload command that leaves a byte for each run, and fails while there is a file named broken.
const counted = `sh -c 'cd "$SCOUT_EXPORT_DIR" && test ! -e broken && printf x >>reloads'`

func (s *socket) await(cert *x509.Certificate, reloads int) {
	s.t.Helper()
	rig.Eventually(s.t, "the files and their reload", func() bool { return s.holds(cert) && s.read("current/.reloaded") != nil })
	if got := len(s.read("reloads")); got != reloads {
		s.t.Fatalf("the reload command has run %d times, want %d", got, reloads)
	}
}

func (s *socket) awaitLog(p *programs.Process, text string) {
	s.t.Helper()
	rig.Eventually(s.t, "the log to say: "+text, func() bool { return strings.Contains(p.Log(), text) })
}

func TestWorkloadFilesBelongToTheUserWhoAsks(t *testing.T) {
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	rig.Need(t, "setpriv", "openssl")
	s := newSocket(t)
	cert := s.Give("shop", another)
	rig.OK(t, os.Mkdir(s.dir, 0o755))
	rig.OK(t, os.Chown(s.dir, 4999, 4999))
	s.do("files", s.dir).Fails(fault.Denied, "no identity")
	command := s.command("files", s.dir, "--jwt-audience", "db", "--reload-command", counted)
	command.Args = append([]string{"setpriv", "--reuid=4999", "--regid=4999", "--clear-groups"}, command.Args...)
	command.Run(t).OK()
	command.Run(t).OK()
	s.await(cert, 1)

	for name, mode := range map[string]os.FileMode{"cert.pem": 0o644, "bundle.pem": 0o644, "crl.pem": 0o644, "key.pem": 0o600, "combined.pem": 0o600, "token.jwt": 0o600} {
		if info := rig.Must(os.Stat(filepath.Join(s.dir, name))); info.Mode() != mode || info.Sys().(*syscall.Stat_t).Uid != 4999 {
			t.Errorf("%s has the mode %s, or another owner", name, info.Mode())
		}
	}
	rig.Must(tls.X509KeyPair(s.read("combined.pem"), s.read("combined.pem")))
	programs.Command{Dir: s.dir, Args: strings.Fields("openssl verify -CAfile bundle.pem -untrusted cert.pem -crl_check -CRLfile crl.pem cert.pem")}.Run(t).OK()
}

func TestWorkloadCommandsTakeNoSettingOfTheHosts(t *testing.T) {
	s := newSocket(t)
	cert := s.Give("shop", me)
	config := filepath.Join(t.TempDir(), "config.toml")
	for _, content := range []string{"reload_command = \"false\"\nworkload_socket = \"/dev/null/none\"\n", "not TOML"} {
		rig.OK(t, os.WriteFile(config, []byte(content), 0o600))
		for _, args := range [][]string{{"files", s.dir}, {"jwt", "--audience", "db"}, {"whoami"}} {
			command := s.command(append(args, "--config", config)...)
			command.Env = append(command.Env, "SCOUT_RELOAD_COMMAND=false", "SCOUT_WORKLOAD_SOCKET=/dev/null/none")
			command.Run(t).OK()
		}
	}
	s.await(cert, 0)
}

func TestWorkloadCommandsSayWhichIdentityAndWhyNot(t *testing.T) {
	s := newSocket(t)
	s.Give("other", another)
	for _, args := range [][]string{{"files", s.dir}, {"files", s.dir, "--watch"}, {"jwt", "--audience", "db"}, {"whoami"}} {
		s.do(args...).Fails(fault.Denied, "no identity")
	}
	s.Give("shop", me)
	s.Give("till", me)
	s.Give("web", workload.Callers{Unit: "nginx.service"})
	s.do("jwt", "--audience", "db").Fails(fault.Usage, "shop, till", "--workload")
	s.do("jwt", "--audience", "db", "--workload", "other").Fails(fault.Denied, "for the user 4999")
	s.do("jwt", "--audience", "db", "--workload", "web").Fails(fault.Unreachable, "D-Bus")
	token := s.do("jwt", "--audience", "db", "--workload", "till").OK().Stdout
	if claims := claimsOf(workload.Token(strings.TrimSpace(token))); claims.Subject != workloadtest.ID("till").String() || !claims.Audience.Contains("db") {
		t.Errorf("the token says %+v", claims)
	}
	seen := programs.JSON[client.Caller](s.do("whoami", "--json"))
	if int(seen.UID) != os.Geteuid() || len(seen.Identities) != 2 || len(seen.OtherRules) != 2 || !seen.OtherRules[1].Undecided {
		t.Errorf("got %+v", seen)
	}
	if text := s.do("whoami").OK().Stdout; !strings.Contains(text, "spiffe://example.org/workload/shop") || !strings.Contains(text, "it is for the user 4999") {
		t.Errorf("got:\n%s", text)
	}
	s.do("whoami", "--workload-socket", s.path+".none").Fails(fault.Unreachable, "cannot reach Scout")
	if _, err := os.Stat(s.dir); err == nil {
		t.Error("a command that failed made the directory")
	}
}

func TestWatchedFilesFollowRenewalsRestartsAndWithdrawal(t *testing.T) {
	s := newSocket(t)
	cert := s.Give("shop", me)
	s.stop()
	watch := s.command("files", s.dir, "--watch", "--reload-command", counted).Start(t)
	s.awaitLog(watch, "cannot reach Scout")
	s.start()
	s.await(cert, 1)

	s.Give("a-second", me)
	cert = s.Give("shop", me)
	s.await(cert, 2)

	// Neither a restart nor a certificate that is missing for a while takes the files away.
	s.stop()
	s.Edit(func(next *workload.Snapshot) { next.SVIDs[1].Chain = nil })
	s.start()
	s.awaitLog(watch, "no valid certificate")
	s.await(cert, 2)

	broken := filepath.Join(s.dir, "broken")
	rig.OK(t, os.WriteFile(broken, nil, 0o600))
	cert = s.Give("shop", me)
	s.awaitLog(watch, "the reload command sh failed")
	rig.OK(t, os.Remove(broken))
	s.await(cert, 3)

	crl := s.CRL(2)
	s.Edit(func(next *workload.Snapshot) { next.CRLs = [][]byte{crl} })
	rig.Eventually(t, "the new CRL", func() bool {
		block, _ := pem.Decode(s.read("crl.pem"))
		return block != nil && bytes.Equal(block.Bytes, crl)
	})
	s.await(cert, 4)

	s.Withdraw("a-second")
	s.Withdraw("shop")
	s.awaitLog(watch, "withdrawn")
	if left := rig.Must(filepath.Glob(filepath.Join(s.dir, "*"))); !slices.Equal(left, []string{filepath.Join(s.dir, ".lock"), filepath.Join(s.dir, "reloads")}) {
		t.Errorf("after the withdrawal there is %q", left)
	}
	s.await(s.Give("shop", me), 5)
	watch.Stop().OK()
}

func TestADirectoryStaysWithItsIdentity(t *testing.T) {
	s := newSocket(t)
	s.Give("shop", me)
	s.do("files", s.dir).OK()
	// A rule for all callers comes later, and then the host restarts.
	s.Give("metrics", workload.Callers{Any: true})
	cert := s.Give("shop", me)
	if s.do("files", s.dir).OK(); !s.holds(cert) {
		t.Fatal("it holds another certificate")
	}
	s.Give("shop", workload.Callers{Unit: "shop.service"})
	s.do("files", s.dir).Fails(fault.Unreachable, "D-Bus")

	cert = s.Give("shop", me)
	watch := s.command("files", s.dir, "--watch", "--reload-command", counted).Start(t)
	s.await(cert, 1)
	s.Withdraw("shop")
	s.awaitLog(watch, "withdrawn")
	s.stop()
	s.awaitLog(watch, "cannot reach Scout")
	s.start()
	rig.Eventually(t, "it to ask again", func() bool { return strings.Count(watch.Log(), "has no identity") == 2 })
	s.await(s.Give("shop", me), 2)
}

func TestWatchedFilesThatAreDeletedComeBack(t *testing.T) {
	s := newSocket(t)
	cert := s.Give("shop", me)
	s.command("files", s.dir, "--watch", "--reload-command", counted).Start(t)
	s.await(cert, 1)
	rig.OK(t, os.Remove(filepath.Join(s.dir, "key.pem")))
	s.await(cert, 1)
}

func TestAWorkloadSocketThatIsDeletedComesBack(t *testing.T) {
	t.Parallel()
	path := filepath.Join(rig.ShortTempDir(t), "workload.sock")
	scout := programs.StartHub(t).Enroll().Run("--workload-socket", path)
	scout.AwaitConnected(true)
	rig.OK(t, os.Remove(path))
	rig.Eventually(t, "the warning", func() bool {
		return strings.Contains(scout.Do("status", "--json").Stdout, string(agent.WorkloadSocketFailed))
	})
	rig.Eventually(t, "the socket to open", func() bool { _, err := os.Stat(path); return err == nil })
	scout.Do("workload", "whoami", "--workload-socket", path).Fails(fault.Denied, "no identity")
}

func TestAnUnreachableHubHoldsUpOnlyTheToken(t *testing.T) {
	s := newSocket(t)
	s.Give("shop", me)
	watch := s.command("files", s.dir, "--watch", "--jwt-audience", "db").Start(t)
	s.awaitLog(watch, "kept current")
	token := s.read("token.jwt")
	s.SetHub(fault.Unreachable.Errorf("the Hub is down"))
	s.awaitLog(watch, "the Hub is down")
	s.await(s.Give("shop", me), 0)
	if len(token) == 0 || !bytes.Equal(s.read("token.jwt"), token) {
		t.Error("the token was not there at first, or did not stay")
	}
	s.SetHub(nil)
	rig.Eventually(t, "a new token", func() bool { return !bytes.Equal(s.read("token.jwt"), token) })
	watch.Stop().OK()

	s.SetHub(fault.Unreachable.Errorf("the Hub is down"))
	cert := s.Give("shop", me)
	s.do("files", s.dir, "--jwt-audience", "db").Fails(fault.Unreachable, "the Hub is down")
	if !s.holds(cert) || s.read("token.jwt") == nil {
		t.Error("the certificate was not written, or the token did not stay")
	}
	s.do("files", s.dir, "--jwt-audience", "cache").Fails(fault.Unreachable)
	if _, err := os.Lstat(filepath.Join(s.dir, "token.jwt")); err == nil {
		t.Error("a token for another audience stayed")
	}
}

func TestAWorkloadSocketThatCannotOpenIsOnlyAWarning(t *testing.T) {
	t.Parallel()
	path := filepath.Join(rig.ShortTempDir(t), "workload.sock")
	rig.OK(t, os.WriteFile(path, nil, 0o600))
	scout := programs.StartHub(t).Enroll().Run("--workload-socket", path)
	scout.AwaitConnected(true)
	warns := func() bool {
		return strings.Contains(scout.Do("status", "--json").Stdout, string(agent.WorkloadSocketFailed))
	}
	if !warns() {
		t.Error("there is no warning")
	}
	rig.OK(t, os.Remove(path))
	rig.Eventually(t, "the socket to open", func() bool { _, err := os.Stat(path); return err == nil && !warns() })
	scout.Do("workload", "whoami", "--workload-socket", path).Fails(fault.Denied, "no identity")
}

func TestTheEndpointsAddressIsASchemeAndAnAbsolutePath(t *testing.T) {
	for _, good := range []string{"unix:///run/a.sock", "unix:/run/a.sock"} {
		if path, err := parseSocketURI(good); path != "/run/a.sock" {
			t.Errorf("%s: got %q, %v", good, path, err)
		}
	}
	for _, bad := range []string{"", "/run/a.sock", "unix:a.sock", "unix://run/a.sock", "unix://me@/a", "unix:///a?b", "unix:///a#", "tcp://127.0.0.1:1", "unix:///" + strings.Repeat("a", 107)} {
		if _, err := parseSocketURI(bad); fault.KindOf(err) != fault.Usage {
			t.Errorf("%s: got %v", bad, err)
		}
	}
}
