package outside_test

import (
	"bytes"
	"crypto/x509"
	"html"
	"io"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// pkiTools are shell functions with which a company's PKI team makes NAME.key and NAME.pem.
const pkiTools = `
key() { [ -e $1.key ] || openssl genpkey -algorithm ec -pkeyopt ec_paramgen_curve:P-256 -out $1.key; }
# certify FILE NAME ISSUER EXTENSIONS [OPTION...] certifies the key NAME, under ISSUER or by itself.
certify() {
	file=$1 name=$2 by="-CA $3.pem -CAkey $3.key"; [ $3 != self ] || by="-key $2.key"
	printf 'basicConstraints=critical,CA:TRUE\nkeyUsage=critical,keyCertSign,cRLSign\nsubjectKeyIdentifier=hash\n%b\n' "$4" >ext
	shift 4; key $name
	openssl req -new -key $name.key -subj /O=Example/CN=$name | openssl x509 -req $by -days 800 -extfile ext -out $file.pem "$@"
}
plain() { certify root root self ''; certify ca ca root "$@"; cat ca.pem root.pem >chain.pem; }
`

// newCompany runs a script in a folder of its own.
func newCompany(t *testing.T, script string) judge {
	t.Helper()
	rig.Need(t, "openssl")
	j := judge{t, t.TempDir()}
	programs.Command{Args: []string{"sh", "-ec", pkiTools + script}, Dir: j.dir}.Run(t).OK()
	return j
}

func (j judge) read(name string) []byte { return rig.Must(os.ReadFile(filepath.Join(j.dir, name))) }

func (j judge) certs(name string) []*x509.Certificate {
	return rig.Must(pki.ReadCertificates(name, j.read(name)))
}

// intake is a way to give a Hub a CA. It returns what the Hub said, and whether it took the CA.
type intake func(company judge, certFile, keyFile string) (said string, accepted bool)

// intakes are all four ways. Each takes a key only once.
func intakes(t *testing.T) map[string]intake {
	command := func(hub *programs.Hub, args ...string) intake {
		return func(j judge, certFile, keyFile string) (string, bool) {
			command := hub.Command(append(args[:len(args):len(args)], "--ca-cert", certFile, "--ca-key", keyFile)...)
			command.Dir = j.dir
			result := command.Run(j.t)
			if result.Exit != 0 {
				result.Fails(fault.Usage, "hint:")
			}
			return result.Stderr, result.Exit == 0
		}
	}
	return map[string]intake{
		"init": func(j judge, certFile, keyFile string) (string, bool) {
			return command(programs.NewHub(j.t), "init", "--host", "127.0.0.1")(j, certFile, keyFile)
		},
		"ca prepare":  command(programs.StartHub(t), "ca", "prepare"),
		"workload-ca": command(programs.StartHub(t), "key", "prepare", "workload-ca"),
		"setup page":  upload,
	}
}

func upload(j judge, certFile, keyFile string) (string, bool) {
	serve := programs.NewHub(j.t).Start("--setup", "--setup-addr", rig.FreeAddr(j.t), "--host", "127.0.0.1")
	defer serve.Kill()
	var url string
	rig.Eventually(j.t, "the setup page's URL", func() bool {
		url = strings.TrimSpace(regexp.MustCompile(`http://\S+code=\w+\n`).FindString(serve.Output()))
		return url != ""
	})
	var body bytes.Buffer
	parts := multipart.NewWriter(&body)
	rig.Check(parts.WriteField("ca", "upload"))
	rig.Must(rig.Must(parts.CreateFormFile("ca_cert", certFile)).Write(j.read(certFile)))
	rig.Must(rig.Must(parts.CreateFormFile("ca_key", keyFile)).Write(j.read(keyFile)))
	parts.Close()
	request := rig.Must(http.NewRequestWithContext(j.t.Context(), http.MethodPost, url, &body))
	request.Header.Set("Content-Type", parts.FormDataContentType())
	request.Header.Set("Origin", "http://"+request.Host)
	reply, err := http.DefaultClient.Do(request)
	rig.OK(j.t, err)
	defer reply.Body.Close()
	shown := regexp.MustCompile(`<[^>]*>`).ReplaceAll(rig.Must(io.ReadAll(reply.Body)), nil)
	return html.UnescapeString(string(shown)), reply.StatusCode == http.StatusOK
}

func wantTexts(t *testing.T, said string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !strings.Contains(said, text) {
			t.Errorf("it does not say %q:\n%s", text, said)
		}
	}
}
