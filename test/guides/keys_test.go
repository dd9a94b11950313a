package guides_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/manual"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

var printedToken = regexp.MustCompile(`scout_(enroll|recover)_[0-9a-f]{64}`)

// withChip has swtpm's socket stand in for /dev/tpmrm0.
func withChip(shell manual.Shell, chip *swtpm.TPM) manual.Shell {
	shell.Env = append(shell.Env, "TPM2TOOLS_TCTI=swtpm:path="+chip.Socket)
	shell.Replace["--key-store tpm"] = "--key-store '" + string(chip.Store()) + "'"
	shell.Replace["tpm:?"] = string(chip.Store()) + "&"
	shell.Replace["scout tpm-info"] = "scout tpm-info " + shell.Replace["--key-store tpm"]
	return shell
}

func TestKeyStores(t *testing.T) {
	t.Parallel()
	page, chip, hub := manual.Open(t, "docs/key-stores.md"), swtpm.StartBlank(t), programs.StartHub(t)
	scout := hub.Enroll()
	id, shell := scout.Status().AgentID, withChip(reader(t, hub, scout), chip)
	page.Run(shell, "Choosing and changing")
	scout.Do("rotate").OK()
	if now := scout.Status(); now.AgentID != id || !strings.HasPrefix(now.KeyStore, "tpm") {
		t.Errorf("want %s in the TPM, got %+v", id, now)
	}

	speeds := page.Run(manual.Shell{T: t, Dir: programs.Root(t), Env: []string{"GOFLAGS=-benchtime=1x"}}, "Speed").Stdout
	wantText(t, speeds, "Sign/file", "Sign/tpm", "Sign/sealed", "Sign/pkcs11", "signatures/s")
}

func TestTPM(t *testing.T) {
	t.Parallel()
	page, chip := manual.Open(t, "docs/tpm.md"), swtpm.Start(t)
	hub, scout := programs.NewHub(t).Init(), programs.NewScout(t)
	shell := withChip(reader(t, hub, scout), chip)
	write(t, shell.Dir, "manufacturers.pem", read(t, chip.Maker.RootsFile))
	hub.Process = page.Start(shell, "Attestation", 1)
	hub.AwaitReady()

	shell.Replace["..."] = strings.Join(hub.Invite().Flags(), " ")
	hash := regexp.MustCompile(`EK hash: +(\S+)`).FindStringSubmatch(page.Run(shell, "Keys in a TPM").Stdout)
	if hash == nil {
		t.Fatal("tpm-info printed no hash")
	}
	write(t, shell.Dir, "agent.key", read(t, scout.File("agent.key")))
	page.Run(shell, "The key file")
	chip.Tool("tpm2_readpublic", "-c", filepath.Join(shell.Dir, "key.ctx"))

	shell.Replace["sha256:…"] = hash[1]
	tokens := printedToken.FindAllString(page.Step(shell, "Attestation", 2).OK().Stdout, -1)
	if len(tokens) != 2 {
		t.Fatalf("%d tokens were printed", len(tokens))
	}
	for _, token := range tokens {
		invitation := hub.Invite()
		invitation.Token = token
		programs.NewScout(t).Enroll(invitation).Fails(fault.Denied, "TPM")
		programs.NewScout(t).Enroll(invitation, "--key-store", string(chip.Store())).OK()
	}

	blank := swtpm.StartBlank(t)
	shell.Replace["sha256:…"] = attest.ChipOf(blank.EK("rsa")).String()
	for heading, store := range map[string]ports.KeyStore{"A chip without a certificate": blank.Store(), "A chip without P-384": chip.Store("mode=sealed")} {
		invitation := hub.Invite()
		invitation.Token = printedToken.FindString(page.Run(shell, heading).Stdout)
		programs.NewScout(t).Enroll(invitation).Fails(fault.Denied, "TPM")
		programs.NewScout(t).Enroll(invitation, "--key-store", string(store)).OK()
	}

	scout.Do("rotate", "--key-store", string(chip.Store("pcrs=7"))).OK()
	shell.Replace["# update, and reboot"] = "tpm2_pcrextend 7:sha256=" + strings.Repeat("ab", 32)
	page.Run(shell, "PCRs and firmware updates")

	chip.SetOwnerPassword()
	scout.Do("rotate").Fails(fault.KeyStore, "owner password")
	shell.Replace["PASSWORD"] = swtpm.OwnerPassword
	page.Run(shell, "A TPM with an owner password")
	scout.Do("rotate").OK()

	chip.ExtendPCR(7)
	scout.Do("rotate").Fails(fault.KeyStore, "PCR")
}

func TestPKCS11(t *testing.T) {
	t.Parallel()
	page, library := manual.Open(t, "docs/pkcs11.md"), softhsm.New(t)
	withLibrary := func(hub *programs.Hub, scout *programs.Scout) manual.Shell {
		hub.Env = []string{library.Env()}
		shell := reader(t, hub, scout)
		shell.Env, shell.Replace["/etc/scout/pin"] = append(shell.Env, library.Env()), library.PINFile
		return shell
	}

	hub, scout := programs.NewHub(t), programs.NewScout(t)
	shell := withLibrary(hub, scout)
	shell.Replace["..."] = strings.Join(programs.StartHub(t).Invite().Flags(), " ")
	page.Run(typing(shell, "officer-pin", "officer-pin", softhsm.PIN, softhsm.PIN), "Keys in an HSM")
	keys, _ := filepath.Glob(filepath.Join(hub.Dir, "keys", "*"))
	if len(keys) != 2 {
		t.Fatalf("the Hub's keys are %q", keys)
	}
	for _, path := range append(keys, scout.File("agent.key")) {
		wantText(t, read(t, path), "pkcs11:", "token=scout")
	}

	rig.NeedFile(t, "/usr/lib/*/engines-3/pkcs11.so")
	app := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, pki.SerialOf(r.TLS.PeerCertificates[0]))
	}))
	app.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	app.StartTLS()
	defer app.Close()
	export := filepath.Join(t.TempDir(), "export")
	write(t, shell.Dir, "app.pem", string(pki.EncodeCertificates(app.Certificate())))
	shell.Env = append(shell.Env, "CURL_CA_BUNDLE="+filepath.Join(shell.Dir, "app.pem"))
	shell.Replace["/var/lib/scout/export"], shell.Replace["https://app.example.org"] = export, app.URL
	scout.Env = []string{library.Env()}
	scout.Do("rotate", "--export-dir", export).OK()
	if serial := page.Run(shell, "Using the key in curl").Stdout; serial != scout.Status().Serial {
		t.Errorf("the server saw %q", serial)
	}

	hub = programs.NewHub(t)
	shell = withLibrary(hub, nil)
	library.AddToken("pki")
	company := *library
	company.Label = "pki"
	company.Generate("rsa:2048", "issuing-ca", "01")
	company.Tool("--read-object", "--type", "pubkey", "--id", "01", "--output-file", filepath.Join(shell.Dir, "public.der"))
	openssl(t, shell.Dir, "req -new -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout unused.key -subj /CN=Issuing -out name.csr")
	signAsCA(t, shell.Dir, "-in name.csr -force_pubkey public.der")
	page.Run(shell, "A CA in the token")
	wantEnrollsUnderTheCompany(t, shell.Dir, hub)
}
