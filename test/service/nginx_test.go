package service

import (
	"crypto/ecdsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/user"
	"path/filepath"
	"strings"
	"testing"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
)

const identityPage = "docs/using-the-identity.md"

// block returns a page's first block in a language.
func block(t *testing.T, page, language string) string { return blockAfter(t, page, "", language) }

// blockAfter returns the first such block that follows a heading.
func blockAfter(t *testing.T, page, heading, language string) string {
	_, rest, _ := strings.Cut(read(filepath.Join(programs.Root(t), page)), "# "+heading)
	_, rest, _ = strings.Cut(rest, "```"+language+"\n")
	text, _, found := strings.Cut(rest, "```")
	if !found {
		t.Fatalf("%s has no %s block", page, language)
	}
	return text
}

func keyPEM(key *ecdsa.PrivateKey) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: rig.Must(x509.MarshalPKCS8PrivateKey(key))}))
}

func certificateIn(text string) *x509.Certificate {
	first, _ := pem.Decode([]byte(text))
	return rig.Must(x509.ParseCertificate(first.Bytes))
}

// startNginx runs the server block under a heading, with a text replaced, before an application that says who called.
func startNginx(t *testing.T, dir, heading, text, replacement string) (addr string) {
	app := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		cert := certificateIn(rig.Must(url.PathUnescape(r.Header.Get("X-Client-Cert"))))
		fmt.Fprint(w, cert.URIs[0], " ", pki.SerialOf(cert))
	}))
	t.Cleanup(app.Close)
	run(t, "openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-subj", "/CN=app",
		"-addext", "subjectAltName=IP:127.0.0.1", "-keyout", dir+"/server.key", "-out", dir+"/server.crt").OK()

	addr = rig.FreeAddr(t)
	config := "daemon off; user " + rig.Must(user.Current()).Username + "; pid nginx.pid; error_log stderr info; events {}\nhttp { access_log off;\n"
	for _, kind := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		config += kind + "_temp_path " + kind + ";\n"
	}
	config += strings.NewReplacer("listen 443", "listen "+addr, "/etc/nginx", dir, text, replacement, "http://127.0.0.1:8080", app.URL).
		Replace(blockAfter(t, identityPage, heading, "nginx")) + "}\n"
	nginx := programs.Command{Args: []string{"nginx", "-e", "stderr", "-p", dir, "-c", write(dir+"/nginx.conf", config)}}.Start(t)
	t.Cleanup(func() { t.Log(nginx.Stop().Stderr) })
	rig.Eventually(t, "nginx to listen", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil || nginx.Exited()
	})
	return addr
}

// siblingHub is another deployment, whose CA is under the same root.
func siblingHub(t *testing.T, hub *programs.Hub, chainFile string) (_ *programs.Hub, caPEM string) {
	_, rootPEM := pem.Decode([]byte(read(chainFile)))
	root := rig.Must(tls.X509KeyPair(rootPEM, []byte(read(filepath.Join(hub.Dir, "root.key")))))
	ca, dir := forge.Holder{Cert: root.Leaf, Key: root.PrivateKey.(*ecdsa.PrivateKey)}.CA(t, "sibling"), t.TempDir()
	caPEM = string(pki.EncodeCertificates(ca.Cert))
	return programs.NewHub(t).Init("--ca-cert", write(dir+"/chain.pem", caPEM+string(rootPEM)), "--ca-key", write(dir+"/ca.key", keyPEM(ca.Key))).Serve(), caPEM
}

func TestCurlGetsThroughNginxUntilTheHostIsRevoked(t *testing.T) {
	t.Parallel()
	rig.Need(t, "nginx", "curl", "openssl")
	page, dir, export := manual.Open(t, identityPage), rig.ShortTempDir(t), t.TempDir()+"/export"
	hub, scout := programs.StartHub(t), programs.NewScout(t)
	settings := strings.NewReplacer("/var/lib/scout/export", export, "www-data", fmt.Sprint(os.Getgid()), `"systemctl"`, `"echo"`).
		Replace(block(t, identityPage, "toml"))
	scout.Env = []string{"SCOUT_CONFIG=" + write(dir+"/config.toml", settings)}
	scout.Enroll(hub.Invite()).OK()
	awaitHealth(t, scout.Run())

	shell := manual.Shell{T: t, Env: []string{"CURL_CA_BUNDLE=" + dir + "/server.crt"}, Replace: map[string]string{"/var/lib/scout/export": export, "/etc/nginx": dir}}
	const heading = "On a server without Scout"
	addr := startNginx(t, dir, heading, "OCSP_URL", strings.TrimSpace(page.Run(shell, heading).Stdout))
	shell.Replace["app.example.org"] = addr
	call := func(export string) programs.Result {
		shell.Replace["/var/lib/scout/export"] = export
		return page.Step(shell, "Calling it", 1)
	}
	wantIn := func() string {
		t.Helper()
		status := scout.Status()
		if got := call(export).OK().Stdout; got != status.SPIFFEID+" "+status.Serial {
			t.Fatalf("the application saw %q, and the host is %+v", got, status)
		}
		return status.Serial
	}
	wantOut := func(who string, result programs.Result) {
		t.Helper()
		if result.Exit == 0 || !strings.Contains(result.Stderr, "error: 400") {
			t.Errorf("%s: exit %d: %s%s", who, result.Exit, result.Stdout, result.Stderr)
		}
	}

	first, retired := wantIn(), t.TempDir()
	run(t, "cp", export+"/cert.pem", export+"/key.pem", retired).OK()
	scout.Do("rotate").OK()
	if wantIn() == first {
		t.Error("the certificate is the same")
	}
	wantOut("no certificate", run(t, "curl", "-fsS", "--cacert", dir+"/server.crt", "https://"+addr))

	sibling, siblingCA := siblingHub(t, hub, export+"/ca.pem")
	stranger, foreign := sibling.Enroll(), t.TempDir()
	write(foreign+"/cert.pem", read(stranger.File("agent.crt"))+siblingCA)
	write(foreign+"/key.pem", read(stranger.File("agent.key")))
	wantOut("another CA under the same root", call(foreign))

	hub.Do("agent", "revoke", scout.Status().AgentID).OK()
	wantOut("revoked", call(export))
	wantOut("revoked, with its earlier certificate", call(retired))
}
