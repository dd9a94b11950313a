package tpm_test

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/swtpm"
)

// wantAttests checks that the chip proves itself by this key, and that tpm-info names the same.
func wantAttests(t *testing.T, chip *swtpm.TPM, maker *swtpm.Maker, ek crypto.PublicKey) tpm.Info {
	t.Helper()
	key := create(t, chip.Store())
	proven, err := prove(t, verifier(maker.Roots()), evidence(t, key), key)
	rig.OK(t, err)
	info := rig.Must(tpm.Inspect(t.Context(), chip.Store()))
	if want := attest.ChipOf(ek); proven != want || info.EKHash != want {
		t.Errorf("proved %v, inspected %v, want %v", proven, info.EKHash, want)
	}
	if left := chip.Handles(); left != 0 {
		t.Errorf("%d handles remain", left)
	}
	return info
}

// The keys come from tpm2-tools, so a mistake in one of our templates shows.
func TestEveryLayoutOfRealChipsAttests(t *testing.T) {
	maker := swtpm.NewMaker(t)
	certify := func(ek crypto.PublicKey) []byte { return maker.Issue(swtpm.EKProfile(), ek).Raw }
	plain := func(index, algorithm string, issue func(crypto.PublicKey) []byte) func(*swtpm.TPM) crypto.PublicKey {
		return func(chip *swtpm.TPM) crypto.PublicKey {
			ek := chip.EK(algorithm)
			chip.WriteNV(index, issue(ek))
			return ek
		}
	}
	high := func(index, algorithm string) func(*swtpm.TPM) crypto.PublicKey {
		return func(chip *swtpm.TPM) crypto.PublicKey {
			ek := chip.HighRangeEK(algorithm)
			chip.WriteNV(index, certify(ek))
			return ek
		}
	}
	usage := func(usage x509.KeyUsage) func(crypto.PublicKey) []byte {
		return func(ek crypto.PublicKey) []byte {
			return maker.Issue(&x509.Certificate{NotAfter: time.Now().Add(time.Hour), KeyUsage: usage}, ek).Raw
		}
	}
	serial := func(first byte) func(crypto.PublicKey) []byte {
		return func(ek crypto.PublicKey) []byte {
			return maker.IssueWithSerial(swtpm.EKProfile(), ek, first, 2, 3, 4, 5)
		}
	}
	ownTemplate := tpm2.RSAEKTemplate
	ownTemplate.ObjectAttributes.NoDA = true
	for name, lay := range map[string]func(*swtpm.TPM) crypto.PublicKey{
		"keyEncipherment alone": plain("0x1c00002", "rsa", usage(x509.KeyUsageKeyEncipherment)),
		"keyAgreement alone":    plain("0x1c0000a", "ecc", usage(x509.KeyUsageKeyAgreement)),
		"a leading zero":        plain("0x1c0000a", "ecc", serial(0)),
		"a negative serial":     plain("0x1c0000a", "ecc", serial(0x80)),
		"a header":              plain("0x1c0000a", "ecc", func(ek crypto.PublicKey) []byte { return swtpm.WithHeader(certify(ek)) }),
		"high-range RSA 2048":   high("0x1c00012", "rsa2048"),
		"high-range P-256":      high("0x1c00014", "ecc256"),
		"ownerread alone": func(chip *swtpm.TPM) crypto.PublicKey {
			ek := chip.EK("ecc")
			chip.WriteOwnerNV("0x1c0000a", certify(ek))
			return ek
		},
		"a nonce and a template": func(chip *swtpm.TPM) crypto.PublicKey {
			nonce := bytes.Repeat([]byte{7}, 32)
			chip.WriteOwnerNV("0x1c00003", nonce)
			chip.WriteOwnerNV("0x1c00004", tpm2.Marshal(ownTemplate))
			ek := chip.CustomEK("rsa2048", ownTemplate.AuthPolicy.Buffer, "noda", append(nonce, make([]byte, 224)...))
			chip.WriteNV("0x1c00002", certify(ek))
			return ek
		},
		"a nonce that the certified key does not use": func(chip *swtpm.TPM) crypto.PublicKey {
			ek := plain("0x1c0000a", "ecc", certify)(chip)
			chip.WriteNV("0x1c0000b", []byte("nonce"))
			return ek
		},
	} {
		t.Run(name, func(t *testing.T) {
			chip := swtpm.StartBlank(t)
			if info := wantAttests(t, chip, maker, lay(chip)); len(info.Warnings) > 0 {
				t.Errorf("warnings: %q", info.Warnings)
			}
		})
	}
	t.Run("high-range RSA 3072", func(t *testing.T) {
		chip := maker.StartRSA3072()
		chip.Tool("tpm2_nvundefine", "-C", "p", "0x1c00016")
		chip.Tool("tpm2_evictcontrol", "-c", "0x8101001c")
		cert := rig.Must(x509.ParseCertificate([]byte(chip.Tool("tpm2_nvread", "0x1c0001c"))))
		wantAttests(t, chip, maker, cert.PublicKey)
	})
}

func TestABadSlotDoesNotHideAGoodOne(t *testing.T) {
	maker, chip := swtpm.NewMaker(t), swtpm.StartBlank(t)
	ek := chip.HighRangeEK("ecc256")
	chip.WriteNV("0x1c00002", []byte{0x30, 3, 2, 1, 0})
	chip.WriteNV("0x1c0000a", maker.Issue(swtpm.EKProfile(), forge.Key(t).Public()).Raw)
	chip.WriteOwnerNV("0x1c00016", []byte("behind a password"))
	chip.WriteNV("0x1c00012", bytes.Repeat([]byte{0xff}, 100))
	chip.WriteNV("0x1c00014", maker.Issue(swtpm.EKProfile(), ek).Raw)
	chip.WriteNV("0x1c00100", []byte{0x30, 3, 2, 1, 0})
	chip.SetOwnerPassword()
	chip.PersistParent()
	warnings := strings.Join(wantAttests(t, chip, maker, ek).Warnings, "\n")
	for _, want := range []string{"0x1c00002", "0x1c00016", "0x1c00012", "not for a key of this TPM"} {
		if !strings.Contains(warnings, want) {
			t.Errorf("no warning about %s in\n%s", want, warnings)
		}
	}
}

// The first release passed over a slot of padding, and did not look in the high range.
func TestAChipKeepsTheHashThatTheFirstReleaseGaveIt(t *testing.T) {
	maker, chip := swtpm.NewMaker(t), swtpm.StartBlank(t)
	ek := chip.EK("ecc384")
	chip.WriteNV("0x1c0000a", make([]byte, 64))
	chip.WriteNV("0x1c00014", maker.Issue(swtpm.EKProfile(), chip.HighRangeEK("ecc256")).Raw)
	chip.WriteNV("0x1c00016", maker.Issue(swtpm.EKProfile(), ek).Raw)
	wantAttests(t, chip, maker, ek)
}

// commandLog is a tap that counts commands, and lets a test answer in the TPM's place.
type commandLog struct {
	mu     sync.Mutex
	counts map[tpm2.TPMCC]int
	refuse func(code tpm2.TPMCC, nth int) tpm2.TPMRC
}

func (l *commandLog) tap(code tpm2.TPMCC, _ []byte, forward func() []byte) []byte {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.counts == nil {
		l.counts = map[tpm2.TPMCC]int{}
	}
	if l.counts[code]++; l.refuse != nil {
		if status := l.refuse(code, l.counts[code]); status != tpm2.TPMRCSuccess {
			return swtpm.Refusal(status)
		}
	}
	return forward()
}

func (l *commandLog) take() (counts map[tpm2.TPMCC]int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	counts, l.counts = l.counts, nil
	return counts
}

func TestACommandIsRepeatedAfterYieldedAndTesting(t *testing.T) {
	chip := swtpm.StartBlank(t)
	log := commandLog{refuse: func(_ tpm2.TPMCC, nth int) tpm2.TPMRC {
		return []tpm2.TPMRC{tpm2.TPMRCSuccess, tpm2.TPMRCYielded, tpm2.TPMRCTesting}[nth%3]
	}}
	for _, mode := range []string{"mode=native", "mode=sealed"} {
		rig.OK(t, sign(create(t, chip.Tapped(log.tap, mode, "pcrs=7"))))
	}

	endless := commandLog{refuse: func(tpm2.TPMCC, int) tpm2.TPMRC { return tpm2.TPMRCTesting }}
	store := chip.Tapped(endless.tap)
	_, err := tpm.Store{Timeout: 100 * time.Millisecond}.Create(t.Context(), store, "a")
	refused(t, err, "timed out", "used again")
	endless.mu.Lock()
	endless.refuse = nil
	endless.mu.Unlock()
	create(t, store)
}

func TestASignatureDerivesNoPrimaryKey(t *testing.T) {
	chip, log := swtpm.StartBlank(t), new(commandLog)
	key := create(t, chip.Tapped(log.tap, "pcrs=7"))
	costs := func(primaries int) {
		t.Helper()
		log.take()
		for range 3 {
			rig.OK(t, sign(key))
		}
		if got := log.take(); got[tpm2.TPMCCCreatePrimary] != primaries || got[tpm2.TPMCCSign] < 3 {
			t.Errorf("three signatures took %d CreatePrimary and %d Sign, want %d and 3", got[tpm2.TPMCCCreatePrimary], got[tpm2.TPMCCSign], primaries)
		}
	}
	costs(0)
	chip.Restart()
	costs(1)
	chip.ExtendPCR(7)
	refused(t, sign(key), "PCR 7 changed", "earlier firmware")
	chip.Restart()
	costs(1)
	chip.Clear()
	refused(t, sign(key), "cannot load the key", "--recover")

	log = &commandLog{refuse: func(code tpm2.TPMCC, _ int) tpm2.TPMRC {
		if code == tpm2.TPMCCContextSave {
			return tpm2.TPMRCCommandCode
		}
		return tpm2.TPMRCSuccess
	}}
	key = create(t, chip.Tapped(log.tap))
	costs(3)
}

func TestAProofDerivesTheEndorsementKeyOnce(t *testing.T) {
	chip, log := swtpm.StartBlank(t), new(commandLog)
	v := attest.Verifier{Secret: []byte("cluster"), Known: attest.ChipOf(chip.EK("rsa")), AllowSealed: true}
	key := create(t, chip.Tapped(log.tap, "mode=sealed", "pcrs=7"))
	log.take()
	for attester, err := range key.(ports.ChipProver).Attesters(t.Context(), ports.EKChoice{}) {
		rig.OK(t, err)
		challenge := rig.Must(v.Challenge(rig.Must(attester.Evidence(t.Context())), binding, time.Now()))
		rig.Must(v.Verify(rig.Must(attester.Answer(t.Context(), challenge)), binding, key.Public(), time.Now()))
	}
	if got := log.take()[tpm2.TPMCCCreatePrimary]; got != 2 {
		t.Errorf("%d CreatePrimary, want one for the parent and one for the endorsement key", got)
	}
}

func TestAutoSealsOnlyOnAChipWithoutP384(t *testing.T) {
	chip := swtpm.StartBlank(t)
	for store, want := range map[ports.KeyStore]ports.KeyKind{chip.Store("mode=auto"): ports.TPMKey, chip.WithoutP384("mode=auto"): ports.SealedKey} {
		if got := rig.Must(keys.Locate(create(t, store).Ref())); got.Kind != want || strings.Contains(string(got.Store), "auto") {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}
