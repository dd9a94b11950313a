package firstboot

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

const (
	password      = "correct horse battery"
	clusterSecret = "3f7a1c9e5b2d48f6a0c4e8b1d7f3a5c9"
)

func fileHolding(t *testing.T, name string, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, content, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// company is an issuing CA from somebody's own PKI.
type company struct{ chainFile, keyFile, pin string }

func newCompany(t *testing.T) company {
	root := forge.Root(t, "Acme Root")
	issuing := root.CA(t, "Acme <b>Fleet</b> CA")
	return company{
		chainFile: fileHolding(t, "chain.pem", pki.EncodeCertificates(root.Cert, issuing.Cert)),
		keyFile:   fileHolding(t, "issuing.key", rig.Must(pki.EncodePrivateKey(issuing.Key))),
		pin:       pki.CertificateFingerprint(issuing.Cert).String(),
	}
}

type pins struct {
	CA     string `json:"ca_fingerprint"`
	Signer string `json:"policy_signer_fp"`
}

func pinsOf(hub *programs.Hub) pins { return programs.JSON[pins](hub.Do("fingerprint", "--json")) }

// startSetup starts `serve --setup`, and returns the URL that it prints.
func startSetup(t *testing.T, hub *programs.Hub, args ...string) string {
	t.Helper()
	return printedURL(t, hub.Start(append([]string{"--setup", "--setup-addr", rig.FreeAddr(t)}, args...)...))
}

func printedURL(t *testing.T, serve *programs.Process) (url string) {
	t.Helper()
	rig.Eventually(t, "the setup page's URL", func() bool {
		if serve.Exited() {
			t.Fatalf("the Hub ended:\n%s", serve.Log())
		}
		url = regexp.MustCompile(`http://\S+code=\w+\n`).FindString(serve.Output())
		return url != ""
	})
	return strings.TrimSpace(url)
}

type fields map[string]string

func everything() fields {
	return fields{
		"hosts": "127.0.0.1", "cluster_secret": clusterSecret,
		"admin_name": "alice", "admin_password": password, "admin_password_again": password,
	}
}

// submission is the form as a browser on the page sends it.
func submission(t *testing.T, url string, form fields) *http.Request {
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	for name, value := range form {
		_ = parts.WriteField(name, value)
	}
	parts.Close()
	request := rig.Must(http.NewRequestWithContext(t.Context(), http.MethodPost, url, &body))
	request.Header.Set("Content-Type", parts.FormDataContentType())
	request.Header.Set("Origin", "http://"+request.Host)
	return request
}

// send follows a redirect. It returns the status 0 if there is no answer.
func send(request *http.Request) (status int, page string) {
	reply, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	content, _ := io.ReadAll(reply.Body)
	return reply.StatusCode, string(content)
}

func submit(t *testing.T, url string, form fields) string {
	t.Helper()
	status, page := send(submission(t, url, form))
	if status != http.StatusOK {
		t.Fatalf("status %d:\n%s", status, page)
	}
	return page
}

// filesOf describes each file but SQLite's, which change when they are only read.
func filesOf(t *testing.T, hub *programs.Hub) (listing string) {
	t.Helper()
	err := filepath.WalkDir(hub.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(entry.Name(), "hub.db") {
			listing += fmt.Sprintf("%s %x\n", path, sha256.Sum256(rig.Must(os.ReadFile(path))))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return listing
}

func has(hub *programs.Hub, name string) bool {
	_, err := os.Stat(filepath.Join(hub.Dir, name))
	return err == nil
}

// listening asks the kernel on how many TCP ports a process listens.
func listening(process *programs.Process) (ports int) {
	proc := fmt.Sprint("/proc/", process.PID())
	sockets := map[string]bool{}
	for _, fd := range rig.Must(filepath.Glob(proc + "/fd/*")) {
		target, _ := os.Readlink(fd) // it may have been closed since
		sockets[target] = true
	}
	for _, table := range rig.Must(filepath.Glob(proc + "/net/tcp*")) {
		for line := range strings.Lines(string(rig.Must(os.ReadFile(table)))) {
			const state, inode, listen = 3, 9, "0A"
			if row := strings.Fields(line); row[state] == listen && sockets["socket:["+row[inode]+"]"] {
				delete(sockets, "socket:["+row[inode]+"]") // a table that changes can repeat a row
				ports++
			}
		}
	}
	return ports
}

// asAlice runs a command from elsewhere, as the admin that the page adds.
func asAlice(t *testing.T, hub *programs.Hub, pin string, args ...string) programs.Result {
	t.Helper()
	args = append(append([]string{"scout-hub"}, args...), "--admin-url", hub.AdminAddr, "--ca-fingerprint", pin, "--user", "alice")
	return programs.Command{Args: args, Env: []string{"SCOUT_HUB_PASSWORD=" + password}}.Run(t)
}
