package hardware

import (
	"crypto/x509"
	"encoding/asn1"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

type chipRecord struct {
	Hash     string `json:"ek_hash"`
	Evidence string `json:"key_store_evidence"`
}

func hashOf(t *testing.T, chip *swtpm.TPM) string {
	t.Helper()
	return programs.JSON[chipRecord](programs.NewScout(t).Do("tpm-info", "--json", in(chip.Store()))).Hash
}

func wantAttested(t *testing.T, hub *programs.Hub, scout *programs.Scout, hash string) {
	t.Helper()
	if got := programs.JSON[chipRecord](hub.Do("agent", "show", scout.Status().AgentID, "--json")); got != (chipRecord{hash, "attested"}) {
		t.Errorf("the Hub has %+v, want the chip %s attested", got, hash)
	}
	if subject := run(t, "", "openssl", "x509", "-in", scout.File("agent.crt"), "-noout", "-subject"); !strings.Contains(subject, strings.TrimPrefix(hash, "sha256:")) {
		t.Errorf("the certificate does not name the chip: %s", subject)
	}
}

func TestRSAAndECCEndorsementKeysAttestAtEnrollmentAndRotation(t *testing.T) {
	t.Parallel()
	chip := swtpm.Start(t)
	hub := programs.StartHub(t, "--tpm-roots", chip.Maker.RootsFile)
	attests := func(sort string, certify func(der []byte)) {
		chip.Tool("tpm2_createek", "-G", sort, "-c", "ek.ctx", "-f", "der", "-u", "ek.der")
		certify([]byte(read(t, chip.Path("ek.der"))))
		hash := "sha256:" + run(t, "", "sha256sum", chip.Path("ek.der"))[:64]
		if printed := hashOf(t, chip); printed != hash {
			t.Fatalf("%s: tpm-info prints %s, want %s", sort, printed, hash)
		}
		scout := programs.NewScout(t)
		scout.Enroll(hub.Invite("--require-tpm", "--ek-hash", hash), in(chip.Store("pcrs=7"))).OK()
		scout.Do("rotate").OK()
		wantAttested(t, hub, scout, hash)
	}
	attests("rsa", func([]byte) {})
	attests("ecc384", func([]byte) { chip.Tool("tpm2_nvundefine", "-C", "p", "0x1c00002") })
	attests("ecc", func(der []byte) {
		key, err := x509.ParsePKIXPublicKey(der)
		rig.OK(t, err)
		cert := chip.Maker.Issue(&x509.Certificate{
			NotAfter: time.Now().Add(time.Hour), UnknownExtKeyUsage: []asn1.ObjectIdentifier{{2, 23, 133, 8, 1}},
		}, key)
		chip.WriteNV("0x1c0000a", cert.Raw)
	})
	wantNoHandles(t, chip)
}

func TestAttestationRefusesAllButAKeyMadeInTheRightChipAndSpendsNoToken(t *testing.T) {
	t.Parallel()
	maker, token := swtpm.NewMaker(t), softhsm.New(t)
	chip, sibling, foreign := maker.Start(), maker.Start(), swtpm.Start(t)
	hub, hash := programs.StartHub(t, "--tpm-roots", maker.RootsFile), hashOf(t, chip)
	invitation, scout := hub.Invite("--require-tpm", "--ek-hash", hash), scoutWith(t, token)

	// One directory tries them all, as a person would, and each try leaves a key waiting.
	for name, refused := range map[string]struct{ flag, says string }{
		"a software key":          {in("file"), "made inside a TPM"},
		"a key in an HSM":         {in(token.Store()), "made inside a TPM"},
		"a sealed key":            {in(chip.Store("mode=sealed")), "made inside a TPM"},
		"an unknown manufacturer": {in(foreign.Store()), "not from a trusted manufacturer"},
		"the wrong chip":          {in(sibling.Store()), "must be in " + hash},
	} {
		t.Run(name, func(t *testing.T) {
			scout.Command(append([]string{"enroll", refused.flag}, invitation.Flags()...)...).Run(t).Fails(fault.Denied, refused.says)
		})
	}

	// Scout itself would send none of these.
	t.Run("a sealed key that offers evidence", func(t *testing.T) { dial(t, invitation).offersASealedKey(chip) })
	t.Run("an imported key", func(t *testing.T) { dial(t, invitation).offersAnImportedKey(chip) })
	t.Run("a proof for another key", func(t *testing.T) { dial(t, invitation).borrowsAProof(chip) })
	t.Run("a replayed proof", func(t *testing.T) {
		first, key := dial(t, hub.Invite("--require-tpm")), create(t, chip.Store())
		seen := first.prove(key)
		rig.OK(t, first.enroll(key, seen))
		denied(t, dial(t, invitation).enroll(key, seen), "does not answer a challenge made for this token")
	})

	scout.Enroll(invitation, in(chip.Store())).OK()
	wantAttested(t, hub, scout, hash)
	wantPairs(t, token, 0)

	t.Run("a rotation that leaves the chip", func(t *testing.T) {
		check := keepsFiles(t, scout)
		for flag, says := range map[string]string{
			in("file"): "made inside a TPM", in(token.Store()): "made inside a TPM", in(chip.Store("mode=sealed")): "made inside a TPM",
			in(sibling.Store()): "must be in " + hash,
		} {
			scout.Command("rotate", flag).Run(t).Fails(fault.Denied, says)
		}
		check()
	})
	scout.Do("rotate").OK()
	wantAttested(t, hub, scout, hash)
	wantPairs(t, token, 0)
	if agents := hub.Agents(); len(agents) != 2 {
		t.Errorf("want the two honest agents, got %+v", agents)
	}
}
