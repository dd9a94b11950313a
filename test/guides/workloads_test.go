package guides_test

import (
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

// serviceHost is a shell on a host where the test's user plays the service's, and systemctl runs a unit's command.
func serviceHost(t *testing.T, hub *programs.Hub, user, serverAddr string) manual.Shell {
	shell := reader(t, hub, programs.NewScout(t))
	socket := filepath.Join(shell.Dir, "workload.sock")
	shell.Env = append(shell.Env, "SCOUT_WORKLOAD_SOCKET="+socket, "SPIFFE_ENDPOINT_SOCKET=unix://"+socket,
		"DBUS_SYSTEM_BUS_ADDRESS=unix:path=/dev/null/no-bus")
	shell.Replace = map[string]string{
		"sudo -u scout ": "", "sudo -u " + user + " ": "", "sudo useradd": ":",
		"sudo systemctl enable --now scout":           "exec scout run",
		"sudo systemctl enable --now scout-files@api": "exec scout workload files api --watch",
		"/var/lib/scout-files":                        shell.Dir, "/home/shop": shell.Dir,
		"-accept 8443": "-accept " + serverAddr, "curl": "curl --connect-to ::" + serverAddr,
	}
	return shell
}

func TestFromTwoHostsToMutualTLS(t *testing.T) {
	t.Parallel()
	rig.Need(t, "openssl", "curl")
	const enroll, rules, serve, call, revoke = "1. Enroll the hosts", "2. Give each service an identity",
		"3. Start the server", "4. Call it", "5. Revoke the client's host"
	page, hub, addr := manual.Open(t, "docs/workloads.md"), programs.StartHub(t), rig.FreeAddr(t)
	operator, web, app := reader(t, hub, nil), serviceHost(t, hub, "api", addr), serviceHost(t, hub, "shop", addr)
	me := "--unix-user " + strconv.Itoa(os.Getuid())
	operator.Replace = map[string]string{"sudo ": "", "--unix-user api": me, "--unix-user shop": me}

	lines := regexp.MustCompile(`(?m)^scout enroll (.*)`).FindAllStringSubmatch(page.Step(operator, enroll, 1).OK().Stdout, -1)
	if len(lines) != 2 {
		t.Fatalf("%d lines were printed", len(lines))
	}
	for i, host := range []manual.Shell{web, app} {
		host.Replace["..."] = lines[i][1]
		scout := page.Start(host, enroll, 2)
		rig.Eventually(t, "the host to enroll", func() bool { return strings.Contains(scout.Output(), "Enrolled as") })
	}
	wantText(t, page.Run(operator, rules).Stdout, "spiffe://scout.internal/workload/api", "web-01.example.org")

	rig.Eventually(t, "the rule to reach web-01", func() bool { return strings.Contains(page.Step(web, serve, 1).Stdout, "web-01.example.org") })
	files := page.Start(web, serve, 2)
	rig.Eventually(t, "the server's files", func() bool { return strings.Contains(files.Log(), "the files are written") })
	startServer := func() *programs.Process {
		server := page.Start(web, serve, 3)
		rig.Eventually(t, "the server to listen", func() bool {
			conn, err := net.Dial("tcp", addr)
			return err == nil && conn.Close() == nil
		})
		return server
	}
	server := startServer()

	rig.Eventually(t, "the rule to reach app-01", func() bool { return page.Step(app, call, 1).Exit == 0 })
	wantText(t, page.Step(app, call, 2).OK().Stdout, "URI:spiffe://scout.internal/workload/shop")

	crl := filepath.Join(web.Dir, "api", "crl.pem")
	page.Run(operator, revoke)
	rig.Eventually(t, "the revocation to reach web-01", func() bool {
		return strings.Contains(openssl(t, web.Dir, "crl -noout -text -in "+crl), "Serial Number")
	})
	server.Kill()
	rig.Eventually(t, "the port to be free", func() bool {
		listener, err := net.Listen("tcp", addr)
		return err == nil && listener.Close() == nil
	})
	startServer()
	if refused := page.Step(app, call, 2); refused.Exit == 0 || !strings.Contains(refused.Stderr, "certificate revoked") {
		t.Errorf("exit %d: %s", refused.Exit, refused.Stderr)
	}
}
