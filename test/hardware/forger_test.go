package hardware

import (
	"crypto/x509"
	"strings"
	"testing"

	keyfile "github.com/foxboron/go-tpm-keyfiles"
	"github.com/google/go-tpm/tpm2"

	"cyphers.example/scout/adapters/enrollapi/client"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/swtpm"
)

// forger holds a good token, and puts its requests to the test's Hub together by hand.
type forger struct {
	t     *testing.T
	line  ports.EnrollClient
	token lineage.Token
}

func dial(t *testing.T, invitation programs.Invitation) forger {
	line := client.Dialer{}.Dial(invitation.HubURL, ports.Handshake{Verify: func([]*x509.Certificate, []byte) error { return nil }})
	t.Cleanup(line.Close)
	return forger{t, line, lineage.Token(invitation.Token)}
}

func (f forger) evidence(key ports.Key) attest.Evidence {
	f.t.Helper()
	evidence, err := key.(ports.Attester).Evidence(f.t.Context())
	rig.OK(f.t, err)
	return evidence
}

func (f forger) challenge(evidence attest.Evidence) (attest.Challenge, error) {
	return f.line.Challenge(f.t.Context(), message.AttestRequest{Token: f.token, Evidence: evidence})
}

func (f forger) prove(key ports.Key) attest.Proof {
	f.t.Helper()
	challenge, err := f.challenge(f.evidence(key))
	rig.OK(f.t, err)
	proof, err := key.(ports.Attester).Answer(f.t.Context(), challenge)
	rig.OK(f.t, err)
	return proof
}

func (f forger) enroll(key ports.Key, proof attest.Proof) error {
	f.t.Helper()
	csr, err := pki.NewRequest("forger", key)
	rig.OK(f.t, err)
	_, err = f.line.Enroll(f.t.Context(), message.EnrollRequest{CSR: string(csr), Token: f.token, Proof: proof})
	return err
}

func (f forger) borrowsAProof(chip *swtpm.TPM) {
	proof := f.prove(create(f.t, chip.Store()))
	denied(f.t, f.enroll(create(f.t, "file"), proof), "the proof is for another key")
}

func (f forger) offersASealedKey(chip *swtpm.TPM) {
	sealed, err := keyfile.Decode(create(f.t, chip.Store("mode=sealed")).Ref())
	rig.OK(f.t, err)
	evidence := f.evidence(create(f.t, chip.Store()))
	evidence.KeyPublic = sealed.Pubkey.Bytes()
	_, err = f.challenge(evidence)
	denied(f.t, err, "a sealed key")
}

func (f forger) offersAnImportedKey(chip *swtpm.TPM) {
	t, software := f.t, create(f.t, "file")
	write(t, chip.Path(""), "software.pem", string(software.Ref()))
	chip.SetOwnerPassword()
	chip.PersistParent()
	chip.Tool("tpm2_import", "-C", "0x81000001", "-G", "ecc", "-i", "software.pem", "-u", "public", "-r", "private")
	const sizeField = 2
	file := keyfile.NewTPMKey(keyfile.OIDLoadableKey, tpm2.BytesAs2B[tpm2.TPMTPublic]([]byte(read(t, chip.Path("public")))[sizeField:]),
		tpm2.TPM2BPrivate{Buffer: []byte(read(t, chip.Path("private")))[sizeField:]}, keyfile.WithParent(0x81000001))
	imported, err := keystore.New().Open(t.Context(), append([]byte("Key-Store: "+chip.Store()+"\n"), file.Bytes()...))
	rig.OK(t, err)

	evidence := f.evidence(imported)
	_, err = f.challenge(evidence)
	denied(t, err, "made outside the TPM")

	// A lie about its attributes gets a challenge, which the chip will not open.
	public, err := tpm2.Unmarshal[tpm2.TPMTPublic](evidence.KeyPublic)
	rig.OK(t, err)
	has := &public.ObjectAttributes
	has.FixedTPM, has.FixedParent, has.SensitiveDataOrigin = true, true, true
	evidence.KeyPublic = tpm2.Marshal(public)
	challenge, err := f.challenge(evidence)
	rig.OK(t, err)
	if _, err := imported.(ports.Attester).Answer(t.Context(), challenge); err == nil {
		t.Fatal("the chip opened a challenge for a key that it does not hold")
	}
	denied(t, f.enroll(software, attest.Respond(challenge, make([]byte, 32))), "does not answer a challenge")
}

func create(t *testing.T, store ports.KeyStore) ports.Key {
	t.Helper()
	key, err := keystore.New().Create(t.Context(), store, "forger")
	rig.OK(t, err)
	return key
}

func denied(t *testing.T, err error, cause string) {
	t.Helper()
	if fault.CodeOf(err) != fault.AttestationFailed || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want a refusal about %q", err, cause)
	}
}

func (f forger) attester(key ports.Key, choice ports.EKChoice) (first ports.Attester) {
	f.t.Helper()
	for attester, err := range key.(ports.ChipProver).Attesters(f.t.Context(), choice) {
		rig.OK(f.t, err)
		first = attester
		break
	}
	return first
}

// borrowsAChip shows one chip's endorsement, which is public, for a key in another.
func (f forger) borrowsAChip(own, other ports.KeyStore, choice ports.EKChoice) {
	t, key := f.t, create(f.t, other)
	thief := f.attester(key, ports.EKChoice{})
	evidence, shown := rig.Must(thief.Evidence(t.Context())), rig.Must(f.attester(create(t, own), choice).Evidence(t.Context()))
	evidence.EKCertificates, evidence.EKPublic = shown.EKCertificates, shown.EKPublic
	challenge, err := f.challenge(evidence)
	rig.OK(t, err)
	if _, err := thief.Answer(t.Context(), challenge); err == nil {
		t.Fatal("a chip opened another's challenge")
	}
	denied(t, f.enroll(key, attest.Respond(challenge, make([]byte, 32))), "does not answer a challenge")
}

// replays offers the proof of an honest enrollment with another token, and for another key.
func (f forger) replays(honest forger, store ports.KeyStore, choice ports.EKChoice) {
	t, key := f.t, create(f.t, store)
	attester := f.attester(key, choice)
	proof := rig.Must(attester.Answer(t.Context(), rig.Must(honest.challenge(rig.Must(attester.Evidence(t.Context()))))))
	denied(t, honest.enroll(create(t, "file"), proof), "the proof is for another key")
	denied(t, f.enroll(key, proof), "does not answer a challenge made for this token")
}
