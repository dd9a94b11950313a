package workloads

import (
	"crypto/tls"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/workloadapi"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

var trustDomain = spiffeid.RequireTrustDomainFromString("scout.internal")

func idOf(workload string) spiffeid.ID {
	return spiffeid.RequireFromSegments(trustDomain, "workload", workload)
}

// user is a uid, with a group of the same number. It needs no entry in /etc/passwd.
type user int

func (u user) String() string { return fmt.Sprint(int(u)) }

// sudo is the start of a command line that runs as the user.
func (u user) sudo(t *testing.T) string {
	rig.Need(t, "setpriv")
	if os.Geteuid() != 0 {
		t.Skip("only root can become another user")
	}
	return fmt.Sprintf("setpriv --pdeathsig keep --reuid %d --regid %[1]d --clear-groups env HOME=/nonexistent", u)
}

func (u user) command(t *testing.T, args ...string) programs.Command {
	return programs.Command{Args: append(strings.Fields(u.sudo(t)), args...), Dir: "/"}
}

// home is a new directory of the user's.
func (u user) home(t *testing.T) string {
	u.sudo(t)
	dir := rig.ShortTempDir(t)
	rig.OK(t, os.Chown(dir, int(u), int(u)))
	return dir
}

func addRule(hub *programs.Hub, line string) {
	hub.Do(strings.Fields("workload add " + line)...).OK()
}

// host is a running Scout, whose socket every user can reach.
type host struct {
	*programs.Scout
	t          *testing.T
	id, socket string
}

// join enrolls a host whose token assigns its name and segment.
func join(t *testing.T, hub *programs.Hub, name, segment string, env ...string) host {
	scout := programs.NewScout(t)
	scout.Enroll(hub.Invite("--name", name, "--segment", segment)).OK()
	return run(t, scout, env...)
}

func run(t *testing.T, scout *programs.Scout, env ...string) host {
	dir := rig.ShortTempDir(t)
	rig.OK(t, os.Chmod(dir, 0o755))
	h := host{Scout: scout, t: t, socket: filepath.Join(dir, "workload.sock")}
	h.Env = append([]string{"DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null/no-bus"}, env...)
	h.id = h.Run("--workload-socket", h.socket).AwaitConnected(true).AgentID
	return h
}

func (h host) endpoint() []string { return []string{"SPIFFE_ENDPOINT_SOCKET=unix://" + h.socket} }

// do runs a command of one of the host's users.
func (h host) do(command programs.Command) programs.Result {
	h.t.Helper()
	command.Env = append(command.Env, h.endpoint()...)
	return command.Run(h.t)
}

// await waits until the host has a certificate for each workload.
func (h host) await(workloads ...string) host {
	h.t.Helper()
	type status struct {
		Workloads []struct {
			Name     string
			NotAfter string `json:"not_after"`
		}
	}
	rig.Eventually(h.t, fmt.Sprint("the workloads ", workloads), func() bool {
		held := map[string]bool{}
		for _, w := range programs.JSON[status](h.Do("status", "--json")).Workloads {
			held[w.Name] = w.NotAfter != ""
		}
		for _, name := range workloads {
			if !held[name] {
				return false
			}
		}
		return true
	})
	return h
}

// spiffe is go-spiffe's client, as the test's own user.
func (h host) spiffe() *workloadapi.Client {
	client := rig.Must(workloadapi.New(h.t.Context(), workloadapi.WithAddr("unix://"+h.socket)))
	h.t.Cleanup(func() { client.Close() })
	return client
}

func read(path string) string { return string(rig.Must(os.ReadFile(path))) }

func write(path, content string) string {
	rig.Check(os.WriteFile(path, []byte(content), 0o644))
	return path
}

func pairIn(dir string) tls.Certificate {
	both := []byte(read(dir + "/combined.pem"))
	return rig.Must(tls.X509KeyPair(both, both))
}

// serve starts a server, and waits until it listens.
func serve(t *testing.T, command programs.Command, addr string) *programs.Process {
	t.Helper()
	server := command.Start(t)
	t.Cleanup(func() {
		if log := server.Stop().Stderr; t.Failed() {
			t.Logf("the end of the server's log:\n%s", log[max(len(log)-3000, 0):])
		}
	})
	rig.Eventually(t, "the server to listen", func() bool {
		if server.Exited() {
			t.Fatal("the server ended")
		}
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return server
}
