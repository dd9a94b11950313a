package hardware

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

func wantText(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}

// recoverAsPrinted runs the line that `token create --recover` prints, and returns it.
func recoverAsPrinted(t *testing.T, hub *programs.Hub, scout *programs.Scout, id string) string {
	t.Helper()
	line := hub.Do("token", "create", "--recover", id).OK().Stdout
	scout.Do(rig.Must(shellquote.Split(line))[1:]...).OK()
	return line
}

func TestOddCertificatesAttestAndAnUnreadableRootIsNamed(t *testing.T) {
	t.Parallel()
	maker, chip := swtpm.NewMaker(t), swtpm.StartBlank(t)
	broken := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: bytes.ReplaceAll(maker.Root.Raw, []byte("Z\x17\r"), []byte("?\x17\r"))}))
	roots := write(t, t.TempDir(), "roots.pem", broken+read(t, maker.RootsFile))
	hub := programs.NewHub(t).Init()
	hub.Start("--tpm-roots", write(t, t.TempDir(), "broken.pem", broken)).Wait().Fails(fault.Usage, "no readable certificate")
	hub.Serve("--tpm-roots", roots)
	wantText(t, hub.Log(), "skipping a certificate", roots, "certificate 1 (CN=Test TPM Root)")

	// The first slot reads well, and is from a manufacturer that the Hub does not trust.
	ek := chip.EK("ecc")
	chip.WriteNV("0x1c00002", swtpm.NewMaker(t).Issue(swtpm.EKProfile(), chip.EK("rsa")).Raw)
	chip.WriteOwnerNV("0x1c0000a", swtpm.WithHeader(maker.IssueWithSerial(swtpm.EKProfile(), ek, 0, 2, 3, 4, 5)))
	scout := programs.NewScout(t)
	scout.Enroll(hub.Invite("--require-tpm"), in(chip.Store())).OK()
	scout.Do("rotate").OK()
	chip.Tool("tpm2_nvundefine", "0x1c0000a") // losing the certificate strands nobody
	scout.Do("rotate").OK()
	wantAttested(t, hub, scout, attest.ChipOf(ek).String())
}

func TestAChipWithoutACertificateEnrollsWithASuppliedOneOrOnTheOperatorsWord(t *testing.T) {
	t.Parallel()
	maker, chip, other := swtpm.NewMaker(t), swtpm.StartBlank(t), swtpm.StartBlank(t)
	hash := hashOf(t, chip)
	if want := attest.ChipOf(chip.EK("rsa")).String(); hash != want {
		t.Fatalf("tpm-info prints %q, want %s", hash, want)
	}

	t.Run("vouched for", func(t *testing.T) {
		hub, scout := programs.StartHub(t), programs.NewScout(t) // it has no --tpm-roots
		hub.Do("token", "create", "--no-ek-cert").Fails(fault.Usage, "--ek-hash")
		invitation := hub.Invite("--ek-hash", hash, "--no-ek-cert")
		wantText(t, hub.Do("token", "list").OK().Stdout, "EK certificate not needed")
		scout.Enroll(invitation, in(other.Store())).Fails(fault.Denied, "must be in "+hash)
		scout.Enroll(invitation, in(chip.Store("mode=sealed"))).Fails(fault.Denied, "made inside a TPM")
		scout.Enroll(invitation, in("file")).Fails(fault.Denied, "made inside a TPM")
		dial(t, invitation).borrowsAProof(chip)
		dial(t, invitation).borrowsAChip(chip.Store(), other.Store(), ports.EKChoice{})
		dial(t, invitation).replays(dial(t, hub.Invite("--ek-hash", hash, "--no-ek-cert")), chip.Store(), ports.EKChoice{})

		scout.Enroll(invitation, in(chip.Store())).OK()
		scout.Do("rotate", in(other.Store())).Fails(fault.Denied, "must be in "+hash)
		scout.Do("rotate").OK()
		wantAttested(t, hub, scout, hash)
		scout.Enroll(hub.Invite("--recover", scout.Status().AgentID, "--ek-hash", hash, "--no-ek-cert"), "--replace").OK()
		wantAttested(t, hub, scout, hash)

		chip := swtpm.StartBlank(t)
		dial(t, hub.Invite("--ek-hash", hashOf(t, chip), "--no-ek-cert")).offersAnImportedKey(chip)
	})

	t.Run("supplied", func(t *testing.T) {
		dir, ek := t.TempDir(), chip.EK("ecc") // not the key that tpm-info names by itself
		cert, hash := maker.Issue(swtpm.EKProfile(), ek), attest.ChipOf(ek).String()
		hub := programs.StartHub(t, "--tpm-roots", write(t, dir, "root.pem", string(pki.EncodeCertificates(maker.Root))))
		file := write(t, dir, "ek.pem", string(pki.EncodeCertificates(maker.Issuer, cert)))
		invitation, scout := hub.Invite("--require-tpm"), programs.NewScout(t)
		if got := programs.JSON[chipRecord](scout.Do("tpm-info", "--json", in(chip.Store()), "--ek-cert", write(t, dir, "ek.der", string(cert.Raw)))); got.Hash != hash {
			t.Errorf("tpm-info prints %q, want %s", got.Hash, hash)
		}
		scout.Enroll(invitation, in(chip.Store())).Fails(fault.Denied, "no endorsement certificate", "--ek-cert", "--no-ek-cert")
		scout.Enroll(hub.Invite("--ek-hash", hashOf(t, chip)), in(chip.Store())).Fails(fault.Denied, "no endorsement certificate")
		scout.Enroll(invitation, in(other.Store()), "--ek-cert", file).Fails(fault.Usage, "no certificate for an endorsement key of the TPM")
		scout.Enroll(invitation, in(chip.Store()), "--ek-cert", write(t, dir, "empty", "")).Fails(fault.Usage, "holds no certificate")
		foreign := write(t, dir, "foreign.der", string(swtpm.NewMaker(t).Issue(swtpm.EKProfile(), ek).Raw))
		scout.Enroll(invitation, in(chip.Store()), "--ek-cert", foreign).Fails(fault.Denied, "not from a trusted manufacturer")
		supplied := ports.EKChoice{Supplied: []*x509.Certificate{cert, maker.Issuer}}
		dial(t, invitation).borrowsAChip(chip.Store(), other.Store(), supplied)
		dial(t, invitation).replays(dial(t, hub.Invite("--require-tpm")), chip.Store(), supplied)

		scout.Enroll(invitation, in(chip.Store()), "--ek-cert", file).OK()
		scout.Do("rotate").OK() // without the file
		wantAttested(t, hub, scout, hash)
	})
}

func TestASealedKeyProvesItsChipAndStaysTheWeakerKind(t *testing.T) {
	t.Parallel()
	maker := swtpm.NewMaker(t)
	chip, sibling := maker.Start(), maker.Start()
	hub, hash := programs.StartHub(t, "--tpm-roots", maker.RootsFile), hashOf(t, chip)
	hub.Do("workload", "add", "db", "--attested", "--any-caller").OK()
	backup := filepath.Join(t.TempDir(), "backup")
	hub.Do("backup", backup).OK()

	invitation, scout := hub.Invite("--require-tpm", "--allow-sealed", "--ek-hash", hash), programs.NewScout(t)
	scout.Enroll(invitation).Fails(fault.Denied, "sealed by one")
	scout.Enroll(invitation, in(sibling.Store("mode=sealed"))).Fails(fault.Denied, "must be in "+hash)
	scout.Enroll(invitation, in(swtpm.StartBlank(t).Store("mode=sealed"))).Fails(fault.Denied, "no endorsement certificate")
	dial(t, invitation).borrowsAChip(chip.Store("mode=sealed"), sibling.Store("mode=sealed"), ports.EKChoice{})
	dial(t, invitation).replays(dial(t, hub.Invite("--require-tpm", "--allow-sealed")), chip.Store("mode=sealed"), ports.EKChoice{})
	dial(t, invitation).offersASealedKey(chip)

	scout.Enroll(invitation, in(chip.WithoutP384("mode=auto", "pcrs=7"))).OK()
	id := scout.Status().AgentID
	picked := func() bool {
		return len(programs.JSON[struct{ Hosts []struct{} }](hub.Do("workload", "show", "db", "--json")).Hosts) > 0
	}
	wantSealed := func() {
		t.Helper()
		if got := programs.JSON[chipRecord](hub.Do("agent", "show", id, "--json")); got != (chipRecord{hash, "chip_only"}) || picked() {
			t.Fatalf("the Hub has %+v; picked by --attested: %v", got, picked())
		}
		subject := run(t, "", "openssl", "x509", "-in", scout.File("agent.crt"), "-noout", "-subject", "-nameopt", "RFC2253")
		if !strings.Contains(subject, "dnQualifier=tpm-sealed:"+strings.TrimPrefix(hash, "sha256:")) || strings.Contains(subject, "serialNumber") {
			t.Fatalf("the certificate has %s", subject)
		}
	}
	wantSealed()
	wantText(t, hub.Do("agent", "show", id).OK().Stdout, "tpm-sealed, weaker than a key made inside")
	scout.Do("rotate", in("file")).Fails(fault.Denied, "sealed by one")
	scout.Do("rotate", in(sibling.Store("mode=sealed"))).Fails(fault.Denied, "must be in "+hash)
	wantText(t, recoverAsPrinted(t, hub, scout, id), "--key-store 'tpm:?mode=auto&pcrs=7'")
	wantSealed()

	hub.Kill()
	rig.OK(t, os.RemoveAll(hub.Dir))
	hub.Do("restore", backup).OK()
	hub.Serve("--tpm-roots", maker.RootsFile)
	scout.Do("rotate", in("file")).Fails(fault.Denied, "sealed by one")
	scout.Run() // its heartbeat gives back the selection that the restore lost
	rig.Eventually(t, "the PCRs", func() bool { return strings.Contains(hub.Do("agent", "show", id).OK().Stdout, "PCRs:") })
	scout.Do("rotate").OK()
	scout.Stop()
	wantSealed()

	early := hub.Invite("--recover", id)
	scout.Do("rotate", in(chip.Store())).OK()
	scout.Do("rotate", in(chip.Store("mode=sealed"))).Fails(fault.Denied, "not made inside a TPM")
	scout.Enroll(early, "--replace", in(chip.Store("mode=sealed"))).Fails(fault.Denied, "not made inside a TPM")
	scout.Enroll(hub.Invite("--recover", id), "--replace", in(chip.Store("mode=sealed"))).Fails(fault.Denied, "not made inside a TPM")
	hub.Do("token", "create", "--recover", id, "--allow-sealed").Fails(fault.Usage, "no recovery replaces it")
	if wantAttested(t, hub, scout, hash); !picked() {
		t.Error("--attested does not pick a key made inside")
	}
}

func TestThePCRSelectionIsShownAndSurvivesARecovery(t *testing.T) {
	t.Parallel()
	chip := swtpm.Start(t)
	hub := programs.StartHub(t, "--tpm-roots", chip.Maker.RootsFile)
	type selection struct{ PCRs []int }
	for _, flags := range [][]string{{"--require-tpm"}, nil} {
		scout := programs.NewScout(t)
		scout.Enroll(hub.Invite(flags...), in(chip.Store("pcrs=7,0"))).OK()
		id := scout.Status().AgentID
		shows := func(want ...int) {
			t.Helper()
			host, agent := programs.JSON[selection](scout.Do("status", "--json")), programs.JSON[selection](hub.Do("agent", "show", id, "--json"))
			if !slices.Equal(host.PCRs, want) || !slices.Equal(agent.PCRs, want) {
				t.Fatalf("the host shows %v and the Hub %v, want %v", host, agent, want)
			}
		}
		shows(0, 7)
		wantText(t, scout.Do("status").OK().Stdout, "PCRs: 0,7")
		wantText(t, hub.Do("agent", "show", id).OK().Stdout, "PCRs: 0,7")
		chip.ExtendPCR(7)
		wantText(t, recoverAsPrinted(t, hub, scout, id), "pcrs=0,7")
		shows(0, 7)
		if line := hub.Do("token", "create", "--recover", id, "--require-tpm=false").OK().Stdout; strings.Contains(line, "--key-store") {
			t.Errorf("a host that may leave its TPM is told %s", line)
		}
		scout.Do("rotate", in(chip.Store())).OK()
		shows()
	}
}
