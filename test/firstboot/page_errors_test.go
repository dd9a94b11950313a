package firstboot

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

func caTemplate(edit func(*x509.Certificate)) *x509.Certificate {
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Fleet CA"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
	}
	edit(template)
	return template
}

func allErrorsComeAtOnceAndNothingIsDropped(t *testing.T, b tab) {
	hub, acme := programs.NewHub(t), newCompany(t)
	b.start(hub)
	server := forge.Root(t, "Acme Root").Leaf(t, "https://www.example", x509.ExtKeyUsageServerAuth)
	b.send(http.StatusBadRequest, fields{
		"hosts": "my hub", "trust_domain": "acme.test.", "ca_cert": fileHolding(t, "www.pem", pki.EncodeCertificates(server.Cert)), "ca_key": acme.keyFile,
		"admin_name": "@alice", "admin_password": password, "admin_password_again": "mistyped", "cluster_secret": "too short",
	})
	b.Look("all-errors")
	keyLine := strings.Split(string(rig.Must(os.ReadFile(acme.keyFile))), "\n")[2]

	// One field is corrected at a time, and no other is touched.
	left := fields{
		"hosts": "has a space", "trust_domain": "ends with a dot", "ca_cert": "a server's certificate", "ca_key": "does not match",
		"admin_name": "cannot start with @", "admin_password_again": "differ", "cluster_secret": "at least 32",
	}
	for _, fix := range [][2]string{
		{"ca_cert", acme.chainFile}, {"trust_domain", "acme.test"}, {"admin_name", "alice"}, {"admin_password_again", password}, {"cluster_secret", clusterSecret},
	} {
		b.wantErrors(left)
		b.send(http.StatusBadRequest, fields{fix[0]: fix[1]})
		b.wantNoneOf(password, clusterSecret, keyLine, "mistyped", "too short")
		delete(left, fix[0])
		delete(left, "ca_key") // the first correction gave it its certificate
	}
	b.move("location.reload()")
	b.wantErrors(left)
	b.wantText("#kept", "memory")
	b.send(http.StatusOK, fields{"hosts": "127.0.0.1"})

	b.wantText("#ca-fingerprint", acme.pin)
	b.logIn("https://" + hub.AdminAddr)
	if saved := rig.Must(os.ReadFile(filepath.Join(hub.Dir, "cluster.secret"))); string(saved) != clusterSecret+"\n" {
		t.Errorf("the cluster secret is %q", saved)
	}
}

func whatIsKeptCanBeCleared(t *testing.T, b tab) {
	hub := programs.NewHub(t)
	url := b.start(hub)
	form := everything()
	form["hosts"] = ""
	b.send(http.StatusBadRequest, form)

	// Another tab replaces the secrets, and this one must neither use those nor go on without its own.
	send(submission(t, url, fields{"cluster_secret": strings.ToUpper(clusterSecret)}))
	b.send(http.StatusBadRequest, fields{"hosts": "127.0.0.1"})
	b.wantErrors(fields{"admin_password": "no longer kept", "admin_password_again": "no longer kept", "cluster_secret": "no longer kept"})

	b.send(http.StatusBadRequest, form)
	b.Submit(http.StatusOK, chromedp.Click("#start-over"))
	if b.Text(".kept")+b.Text("#problems") != "" {
		t.Errorf("the form is not blank:\n%s", b.Text("main"))
	}
	b.send(http.StatusOK, fields{"hosts": "127.0.0.1"})
	b.wantText("#summary", "None. Commands")
	if has(hub, "cluster.secret") || b.Text("#login") != "" {
		t.Errorf("something was kept:\n%s", b.Text("main"))
	}
}

func eachBadValueHasItsErrorBesideIt(t *testing.T, b tab) {
	hub, root := programs.NewHub(t), forge.Root(t, "Acme Root")
	hub.Env = []string{"TMPDIR=" + filepath.Join(t.TempDir(), "missing")} // so that spilling a large upload would fail
	b.start(hub)
	file := func(content []byte) string { return fileHolding(t, "file", content) }
	large, limited := file(bytes.Repeat([]byte("x"), 40<<20)), root.Issue(t, caTemplate(func(c *x509.Certificate) {
		c.PermittedDNSDomains, c.PermittedURIDomains = []string{"acme.test"}, []string{"acme.test"}
	}))
	good := withKey(t, limited)
	crl := rig.Must(pki.Issuer{Chain: pki.Chain{root.Cert}, Key: root.Key}.SignCRL(nil, 0, root.Cert.NotBefore))

	for _, c := range []struct{ give, want fields }{
		{
			fields{"hosts": "https://a, b, my hub", "trust_domain": "acme..test", "ca_cert": large, "ca_key": file(make([]byte, 1<<20+1)), "cluster_secret": clusterSecret},
			fields{"hosts": `or path. The host "my hub" has a space`, "trust_domain": "two in a row", "ca_cert": "larger than 1 MiB", "ca_key": "larger than 1 MiB"},
		},
		{
			fields{"hosts": "hub.example", "trust_domain": "other.test", "ca_cert": good, "ca_key": good},
			fields{"hosts": `forbid the DNS name "hub.example"`, "trust_domain": `forbid the URI name "other.test"`},
		},
		{
			fields{"hosts": "hub.acme.test", "trust_domain": "acme.test", "ca_cert": file(nil), "ca_key": file(root.Cert.Raw)},
			fields{"ca_cert": "is empty", "ca_key": "the file is a certificate"},
		},
		{
			fields{"ca_cert": file(crl.DER), "ca_key": file(pki.EncodeCertificates(root.Cert))},
			fields{"ca_cert": "revocation list", "ca_key": "type CERTIFICATE"},
		},
		{
			fields{"ca_cert": file([]byte("\xfe\xed\xfe\xed\x00\x00\x00\x02")), "ca_key": file(rig.Must(x509.MarshalPKIXPublicKey(root.Key.Public())))},
			fields{"ca_cert": "Java keystore", "ca_key": "a public key"},
		},
		{
			fields{"ca_cert": file([]byte("PK\x03\x04")), "ca_key": file([]byte("notes"))},
			fields{"ca_cert": "ZIP archive", "ca_key": "no PEM private key"},
		},
	} {
		b.send(http.StatusBadRequest, c.give)
		b.wantErrors(c.want)
	}
	// The secret came after the large files in the first try.
	if b.send(http.StatusOK, fields{"ca_cert": good, "ca_key": good}); !has(hub, "cluster.secret") {
		t.Error("the cluster secret was dropped")
	}
}

func theAdviceForAFileLeadsToSuccess(t *testing.T, b tab) {
	rig.Need(t, "openssl", "setsid")
	const (
		awkward = "Bob's `CA` \"1\"" // a command must quote it
		into    = ` >"$AWKWARD"`
		// sign is the PKI team's part. It takes the extensions from the request, so those must be right.
		sign = "openssl x509 -req -in issuing.csr -CA chain.pem -CAkey ca.key -copy_extensions copy -days 400 | cat - chain.pem >signed.pem"
	)
	for name, c := range map[string]struct {
		make, at, is, then string
		first, second      fields
	}{
		"PKCS#12": {
			make:  "openssl pkcs12 -export -in chain.pem -inkey ca.key -passout pass:secret" + into,
			first: fields{"ca_cert": awkward, "ca_key": awkward}, at: "ca_cert", is: "PKCS#12",
			second: fields{"ca_cert": awkward + ".converted.pem", "ca_key": awkward + ".converted.pem"},
		},
		"an encrypted key": {
			make:  "openssl pkey -in ca.key -aes256 -passout pass:secret" + into,
			first: fields{"ca_cert": "chain.pem", "ca_key": awkward}, at: "ca_key", is: "encrypted",
			second: fields{"ca_key": awkward + ".converted.pem"},
		},
		"DER, with an encrypted key": {
			make:  "openssl x509 -in chain.pem -outform der >ca.der; openssl pkcs8 -topk8 -in ca.key -passout pass:secret -outform der >key.der",
			first: fields{"ca_cert": "ca.der", "ca_key": "key.der"}, at: "ca_key", is: "encrypted",
			second: fields{"ca_key": "key.der.converted.pem"},
		},
		"a server's certificate": {
			make: "openssl req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout www.key -subj /CN=www -addext subjectAltName=DNS:www.example |" +
				"openssl x509 -req -CA chain.pem -CAkey ca.key -copy_extensions copy | cat - chain.pem >www.pem",
			first: fields{"ca_cert": "www.pem", "ca_key": "www.key"}, at: "ca_cert", is: "a server's certificate", then: sign,
			second: fields{"ca_cert": "signed.pem", "ca_key": "issuing.key"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			b, hub, dir, root := b.in(t), programs.NewHub(t), t.TempDir(), forge.Root(t, "Acme Root")
			issuing := root.CA(t, "Acme CA")
			rig.Check(os.WriteFile(filepath.Join(dir, "chain.pem"), pki.EncodeCertificates(issuing.Cert, root.Cert), 0o600))
			rig.Check(os.WriteFile(filepath.Join(dir, "ca.key"), rig.Must(pki.EncodePrivateKey(issuing.Key)), 0o600))
			shell := func(script string) { // with no terminal, openssl reads the password from its input
				t.Helper()
				programs.Command{Args: []string{"setsid", "-w", "sh", "-ec", script}, Dir: dir, Env: []string{"AWKWARD=" + awkward}, Stdin: "secret\n"}.Run(t).OK()
			}
			inDir := func(files fields) fields {
				paths := fields{}
				for id, file := range files {
					paths[id] = filepath.Join(dir, file)
				}
				return paths
			}
			shell(c.make)
			b.start(hub, "--host", "127.0.0.1")
			b.send(http.StatusBadRequest, inDir(c.first))
			b.wantText("#"+c.at+"-error", c.is, c.second["ca_key"])
			if name == "PKCS#12" {
				b.Look("pkcs12")
			}
			shell(b.Text("#" + c.at + "-command"))
			shell(c.then)
			b.send(http.StatusOK, inDir(c.second))
			hub.Enroll()
		})
	}
}
