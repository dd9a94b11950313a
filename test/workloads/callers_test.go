package workloads

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/workloadtest"
)

// TestMain also plays the local users that are not a command of Scout's.
func TestMain(m *testing.M) {
	play := map[string]func(socket string){"parent": playParent, "child": playChild, "greedy": playGreedy}[os.Getenv("TEST_ROLE")]
	if play == nil {
		m.Run()
		return
	}
	play(os.Getenv("TEST_SOCKET"))
	syscall.Exit(0) // os.Exit would pause for the race detector
}

// player is a process in a role. It ends when its input does.
type player struct {
	*exec.Cmd
	input  io.WriteCloser
	output io.Reader
}

func (h host) play(role string, as user) player {
	as.sudo(h.t)
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr = []string{"TEST_ROLE=" + role, "TEST_SOCKET=" + h.socket}, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(as), Gid: uint32(as)}}
	// Pipes of the test's own stay open for a child, when Wait has returned.
	stdin, input, err := os.Pipe()
	rig.OK(h.t, err)
	output, stdout, err := os.Pipe()
	rig.OK(h.t, err)
	cmd.Stdin, cmd.Stdout = stdin, stdout
	rig.OK(h.t, cmd.Start())
	stdin.Close()
	stdout.Close()
	h.t.Cleanup(func() { input.Close(); output.Close(); _ = cmd.Wait() })
	return player{cmd, input, output}
}

func (p player) says(t *testing.T) (word string) {
	t.Helper()
	_, err := fmt.Fscanln(p.output, &word)
	rig.OK(t, err)
	return word
}

// playParent connects, and hands the connection to a child.
func playParent(socket string) {
	conn := rig.Must(net.DialUnix("unix", nil, &net.UnixAddr{Name: socket}))
	child := exec.Command("/proc/self/exe")
	child.Env, child.ExtraFiles = []string{"TEST_ROLE=child"}, []*os.File{rig.Must(conn.File())}
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	rig.Check(child.Run())
}

// playChild asks over the connection that it inherits, once for each line of input, and says what it was given.
func playChild(string) {
	ctx, conn := context.Background(), rig.Must(net.FileConn(os.NewFile(3, "socket")))
	client := rig.Must(workloadapi.New(ctx, workloadapi.WithAddr("unix:///inherited"),
		workloadapi.WithDialOptions(grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) { return conn, nil }))))
	for line := make([]byte, 1); ; {
		if n, _ := os.Stdin.Read(line); n < 1 {
			return
		}
		svids, _ := client.FetchX509SVIDs(ctx)
		var got []string
		for _, svid := range svids {
			got = append(got, svid.Hint)
		}
		_, err := client.FetchJWTSVID(ctx, jwtsvid.Params{Audience: "db", Subject: idOf("unit")})
		fmt.Printf("%s/%s\n", strings.Join(got, ","), status.Code(err))
	}
}

func TestAChildKeepsItsParentsSocketButNotItsUnit(t *testing.T) {
	t.Parallel()
	hub, systemd := programs.StartHub(t), workloadtest.StartSystemd(t)
	addRule(hub, "unit --all-hosts --unit shop.service")
	addRule(hub, "user --all-hosts --unix-user "+shop.String())
	parent := join(t, hub, "app-01", "app", "DBUS_SYSTEM_BUS_ADDRESS="+systemd.Address).await("unit", "user").play("parent", shop)
	systemd.Place(parent.Process.Pid, "shop.service", uint32(shop))
	ask := func() string {
		rig.Must(fmt.Fprintln(parent.input))
		return parent.says(t)
	}
	rig.Eventually(t, "both identities while the parent lives", func() bool { return ask() == "unit,user/"+codes.OK.String() })
	rig.OK(t, parent.Process.Kill())
	_ = parent.Wait() // it was killed
	if got := ask(); got != "user/"+codes.PermissionDenied.String() {
		t.Errorf("the orphan gets %s", got)
	}
}

func TestAnotherUserGroupOrUnitGetsNoFileAndNoToken(t *testing.T) {
	t.Parallel()
	hub, systemd := programs.StartHub(t), workloadtest.StartSystemd(t)
	addRule(hub, "user --all-hosts --unix-user 4001")
	addRule(hub, "group --all-hosts --unix-group 5001")
	addRule(hub, "unit --all-hosts --unit nginx.service")
	all := []string{"user", "group", "unit"}
	app := join(t, hub, "app-01", "app", "DBUS_SYSTEM_BUS_ADDRESS="+systemd.Address).await(all...)

	for _, c := range []struct {
		what         string
		uid          user
		groups, unit string
		gets         string
	}{
		{"the user", 4001, "--regid 4001 --clear-groups", "", "user"},
		{"a member of the group", 4002, "--regid 4002 --groups 5001", "", "group"},
		{"the service", 4002, "--regid 4002 --clear-groups", "nginx.service", "unit"},
		{"the two numbers the other way round", 5001, "--regid 4001 --groups 4001", "", ""},
		{"root, in another service", 0, "--regid 0 --clear-groups", "cron.service", ""},
		// This is how the system's manager sees a process in a user's own nginx.service.
		{"a user's unit of that name", 4002, "--regid 4002 --clear-groups", "user@4002.service", ""},
	} {
		for _, name := range all {
			for _, command := range []string{"files tls", "jwt --audience db"} {
				home := c.uid.home(t)
				// The command starts once systemd knows its process.
				caller := programs.Command{Dir: home, Env: app.endpoint(), Args: []string{"sh", "-c", fmt.Sprintf(
					"until [ -e placed ]; do sleep 0.01; done; exec setpriv --reuid %s %s scout workload %s --workload %s", c.uid, c.groups, command, name,
				)}}.Start(t)
				if c.unit != "" {
					systemd.Place(caller.PID(), c.unit, uint32(c.uid))
				}
				write(home+"/placed", "")
				result := caller.Wait()
				_, err := os.Stat(home + "/tls/key.pem")
				want := int(fault.Denied)
				if name == c.gets {
					want = 0
				}
				if given := err == nil || strings.HasPrefix(result.Stdout, "eyJ"); given != (want == 0) || result.Exit != want {
					t.Errorf("%s, with %s for %s: exit %d: %s", c.what, command, name, result.Exit, result.Stderr)
				}
			}
		}
	}
}

func TestAHostThatOnlyReportsTheRightFactsGetsNothing(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	rules := []string{"segment --segment db", "label --label role=db", "name --all-hosts --dns {name}.example.org", "all --all-hosts"}
	for _, rule := range rules {
		addRule(hub, rule+" --any-caller")
	}
	claimant := run(t, hub.Enroll("--name", "db-01", "--segment", "db", "--label", "role=db")).await("all")
	client := claimant.spiffe()
	held := func() (names []string) {
		svids, _ := client.FetchX509SVIDs(t.Context())
		for _, svid := range svids {
			names = append(names, svid.Hint)
		}
		return names
	}
	// A token needs no certificate, so this does not depend on which of them came first.
	if tokens := rig.Must(client.FetchJWTSVIDs(t.Context(), jwtsvid.Params{Audience: "db"})); len(tokens) != 1 || !slices.Equal(held(), []string{"all"}) {
		t.Fatalf("the host has %d tokens, and certificates for %q", len(tokens), held())
	}
	hub.Do("agent", "set", claimant.id, "--name", "db-01", "--segment", "db", "--label", "role=db").OK()
	rig.Eventually(t, "what is assigned to count", func() bool { return len(held()) == len(rules) })
	for _, name := range []string{"*", "a/../b", "x.other.org"} {
		hub.Do("agent", "set", claimant.id, "--name", name).OK()
		rig.Eventually(t, "the name "+name+" to give nothing", func() bool { return slices.Equal(held(), []string{"all", "label", "segment"}) })
		hub.Do("agent", "set", claimant.id, "--name", "db-01").OK()
		rig.Eventually(t, "a name that fits to count", func() bool { return len(held()) == len(rules) })
	}
}
