// Package guides_test types the sh blocks of the README and of the guides into a shell, and checks
// that each did what its page says.
package guides_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

// reader is a shell in which the Hub's directory and ports, and the host's directory, are the defaults.
func reader(t *testing.T, hub *programs.Hub, scout *programs.Scout) manual.Shell {
	shell := manual.Shell{T: t, Dir: rig.ShortTempDir(t), Replace: map[string]string{}, Env: []string{
		"SCOUT_HUB_DATA_DIR=" + hub.Dir, "SCOUT_HUB_ENROLL_ADDR=" + hub.EnrollAddr, "SCOUT_HUB_NATS_ADDR=" + hub.NATSAddr,
		"SCOUT_HUB_PKI_ADDR=" + hub.PKIAddr, "SCOUT_HUB_ADMIN_ADDR=" + hub.AdminAddr,
	}}
	if scout != nil {
		shell.Env = append(shell.Env, "SCOUT_DATA_DIR="+scout.Dir)
	}
	return shell
}

// typing answers prompts at a terminal.
func typing(shell manual.Shell, lines ...string) manual.Shell {
	shell.Terminal, shell.Stdin = true, strings.Join(lines, "\n")+"\n"
	return shell
}

func wantText(t *testing.T, got string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(got, text) {
			t.Errorf("%q is missing from:\n%s", text, got)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func write(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func openssl(t *testing.T, dir, line string) string {
	t.Helper()
	rig.Need(t, "openssl")
	return programs.Command{Args: append([]string{"openssl"}, strings.Fields(line)...), Dir: dir}.Run(t).OK().Stdout
}

// signAsCA plays a company's PKI, and leaves the certificate and its root in chain.pem.
func signAsCA(t *testing.T, dir, request string) {
	t.Helper()
	write(t, dir, "ca.ext", "basicConstraints=critical,CA:TRUE\nkeyUsage=critical,keyCertSign,cRLSign\n")
	root := openssl(t, dir, "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout company.key -subj /CN=Company -days 3650")
	write(t, dir, "company.pem", root)
	write(t, dir, "chain.pem", root+openssl(t, dir, "x509 -req -CA company.pem -CAkey company.key -days 1000 -extfile ca.ext "+request))
}

// wantEnrollsUnderTheCompany uses the Hub's real address, since its host name is only an example.
func wantEnrollsUnderTheCompany(t *testing.T, dir string, hub *programs.Hub) {
	t.Helper()
	scout := hub.Serve("--public-url", "https://"+hub.EnrollAddr).Enroll()
	openssl(t, dir, "verify -CAfile company.pem -untrusted "+scout.File("ca.crt")+" "+scout.File("agent.crt"))
}
