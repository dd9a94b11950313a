package hardware

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	keyfile "github.com/foxboron/go-tpm-keyfiles"
	"github.com/google/go-tpm/tpm2"
	"github.com/google/go-tpm/tpm2/transport"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/hubtest"
	"cyphers.example/scout/test/rig/swtpm"
)

// returner speaks to a Hub in the test's process for an attested host, honestly or not.
type returner struct {
	t    *testing.T
	hub  *hubtest.Hub
	chip *swtpm.TPM
	mode string
	id   identity.AgentID
	old  ports.Key
	cert *x509.Certificate

	rotationToken lineage.Token
}

var anAdmin = audit.Origin{Actor: "admin"}

// inBothModes enrolls a key that is bound to PCRs 0 and 7, and then changes PCR 7.
func inBothModes(t *testing.T, test func(*testing.T, *returner)) {
	t.Parallel()
	for _, mode := range []string{"native", "sealed"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			maker := swtpm.NewMaker(t)
			r := &returner{t: t, hub: hubtest.Start(t), chip: maker.Start(), mode: mode}
			r.hub.Enrollment.TPMRoots = maker.Roots()
			r.old = r.key()
			token := r.hub.Token(enrollment.TokenRequest{RequireTPM: new(true), AllowSealed: new(true)})
			request, attester := hubtest.Request(token, "web-01", r.old), r.attester(r.old)
			challenge := rig.Must(r.hub.Enrollment.Challenge(t.Context(), enrollment.Peer{},
				message.AttestRequest{Token: token, Evidence: rig.Must(attester.Evidence(t.Context()))}))
			request.Proof, request.PCRs = rig.Must(attester.Answer(t.Context(), challenge)), 1<<0|1<<7
			reply := rig.Must(r.hub.Enrollment.Enroll(t.Context(), enrollment.Peer{}, request))
			r.holds(r.old, reply)
			r.rotationToken = reply.ReEnrollmentToken
			r.id = rig.Must(r.hub.Enrollment.Admit(t.Context(), enrollment.Peer{Certificate: r.cert})).ID
			r.chip.ExtendPCR(7)
			test(t, r)
		})
	}
}

func (r *returner) key() ports.Key { return r.keyIn(r.chip.Store("pcrs=0,7", "mode="+r.mode)) }

func (r *returner) keyIn(store ports.KeyStore) ports.Key {
	return rig.Must(keystore.New().Create(r.t.Context(), store, ""))
}

func (r *returner) attester(key ports.Key) ports.Attester {
	for attester, err := range key.(ports.ChipProver).Attesters(r.t.Context(), ports.EKChoice{}) {
		return rig.Must(attester, err)
	}
	return nil
}

// activate has the chip open a credential for a key, which works whatever the PCRs are.
func (r *returner) activate(key ports.Key, credential attest.Challenge) []byte {
	_, secret, _ := strings.Cut(string(rig.Must(r.attester(key).Answer(r.t.Context(), credential))), "~")
	return rig.Must(base64.RawURLEncoding.DecodeString(secret))
}

func (r *returner) claim(key, old ports.Key) (attest.ReturnClaim, ports.ReturnAnswerer) {
	chip, _ := attest.ChipNamedBy(r.cert)
	claim, answerer, err := key.(ports.ReturnProver).ClaimReturn(r.t.Context(), chip, old.Ref())
	rig.OK(r.t, err)
	claim.Certificate = r.cert.Raw
	return claim, answerer
}

func (r *returner) challenge(claim attest.ReturnClaim) (attest.ReturnChallenge, error) {
	return r.hub.Enrollment.ChallengeReturn(r.t.Context(), enrollment.Peer{}, claim)
}

// request is an honest one, but for the edits to its claim.
func (r *returner) request(key, old ports.Key, edits ...func(*attest.ReturnClaim)) message.ReturnRequest {
	claim, answerer := r.claim(key, old)
	for _, edit := range edits {
		edit(&claim)
	}
	answer := rig.Must(answerer(r.t.Context(), rig.Must(r.challenge(claim))))
	return message.ReturnRequest{Claim: claim, Answer: answer, CSR: string(rig.Must(pki.NewRequest("web-01", key)))}
}

func (r *returner) send(request message.ReturnRequest) (message.EnrollReply, error) {
	return r.hub.Enrollment.Return(r.t.Context(), enrollment.Peer{}, request)
}

func (r *returner) refused(request message.ReturnRequest, code fault.Code, text string) {
	r.t.Helper()
	if _, err := r.send(request); fault.CodeOf(err) != code || !strings.Contains(err.Error(), text) {
		r.t.Fatalf("want %s with %q, got %v", code, text, err)
	}
}

func (r *returner) waits(request message.ReturnRequest, reason lineage.ReturnReason) {
	r.t.Helper()
	r.refused(request, fault.ApprovalRequired, "waits")
	if agent := r.hub.Agent(r.id); !agent.Waiting() || agent.Return.Reason != reason {
		r.t.Fatalf("want a request for the reason %s, got %+v", reason, agent.Return)
	}
}

func (r *returner) comesBack(request message.ReturnRequest) message.EnrollReply {
	r.t.Helper()
	reply, err := r.send(request)
	if rig.OK(r.t, err); reply.AgentID != r.id || r.hub.Agent(r.id).Waiting() {
		r.t.Fatalf("%s came back as %s, or still waits", r.id, reply.AgentID)
	}
	return reply
}

func (r *returner) approveValues(values attest.PCRValues) {
	rig.Must(r.hub.Enrollment.ApprovePCRs(r.t.Context(), anAdmin,
		enrollment.PCRApprovalRequest{Digest: rig.Must(values.Digest()), For: span.Span(time.Hour)}))
}

func (r *returner) approve(key pki.Fingerprint) error {
	return r.hub.Enrollment.ApproveReturn(r.t.Context(), anAdmin, r.id, key)
}

// passwordKey makes a key in the chip that has the policy of some values, and also signs by password.
func (r *returner) passwordKey(values attest.PCRValues) ports.Key {
	policy := rig.Must(hex.DecodeString(strings.TrimPrefix(rig.Must(values.Digest()).String(), "sha256:")))
	conn := transport.FromReadWriteCloser(rig.Must(net.Dial("unix", r.chip.Socket)))
	parent := rig.Must(tpm2.CreatePrimary{PrimaryHandle: tpm2.TPMRHOwner, InPublic: tpm2.New2B(keyfile.ECCSRK_H2_Template)}.Execute(conn))
	made := rig.Must(tpm2.Create{ParentHandle: tpm2.NamedHandle{Handle: parent.ObjectHandle, Name: parent.Name}, InPublic: tpm2.New2B(tpm2.TPMTPublic{
		Type: tpm2.TPMAlgECC, NameAlg: tpm2.TPMAlgSHA256, AuthPolicy: tpm2.TPM2BDigest{Buffer: policy},
		ObjectAttributes: tpm2.TPMAObject{FixedTPM: true, FixedParent: true, SensitiveDataOrigin: true, SignEncrypt: true, UserWithAuth: true, NoDA: true},
		Parameters:       tpm2.NewTPMUPublicParms(tpm2.TPMAlgECC, &tpm2.TPMSECCParms{CurveID: tpm2.TPMECCNistP384}),
	})}.Execute(conn))
	conn.Close()
	file := keyfile.NewTPMKey(keyfile.OIDLoadableKey, made.OutPublic, made.OutPrivate).Bytes()
	return rig.Must(keystore.New().Open(r.t.Context(), slices.Concat([]byte("Key-Store: "+r.chip.Store()+"\n"), file)))
}

func TestApprovedValuesCannotBeClaimedWithoutHavingThem(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		bound, helper := r.key(), r.keyIn(r.chip.Store("pcrs=0,7"))
		earlier := r.request(bound, r.old)
		approved := earlier.Claim.Values
		r.approveValues(approved)
		r.chip.ExtendPCR(7)
		public := func(key ports.Key) []byte { return rig.Must(r.attester(key).Evidence(t.Context())).KeyPublic }

		// forge claims the approved values, answers each credential, and has a key sign that can.
		forge := func(key, helper, signer ports.Key) {
			t.Helper()
			request := earlier
			if request.Claim.Evidence = rig.Must(r.attester(key).Evidence(t.Context())); key != bound {
				request.CSR = string(rig.Must(pki.NewRequest("web-01", key)))
			}
			if r.mode == "sealed" {
				request.Claim.HelperPublic = public(helper)
			}
			challenge, err := r.challenge(request.Claim)
			if err == nil {
				request.Answer = attest.ReturnAnswer{Expires: challenge.Expires, Secrets: map[attest.Role][]byte{}}
				for role, credential := range challenge.Credentials {
					request.Answer.Secrets[role] = r.activate(map[attest.Role]ports.Key{attest.NewKey: key, attest.HelperKey: helper, attest.OldKey: r.old}[role], credential)
				}
				request.Answer.Signature = rig.Must(signer.Sign(rand.Reader, attest.ReturnDigest(request.Answer.Secrets[attest.NewKey]), crypto.SHA256))
				_, err = r.send(request)
			}
			if fault.CodeOf(err) != fault.AttestationFailed || !strings.Contains(err.Error(), "PCR values that it claims") {
				t.Fatalf("the forgery got %v", err)
			}
		}
		byPassword, actual := r.passwordKey(approved), r.keyIn(r.chip.Store("pcrs=0,7"))
		if r.mode == "native" {
			forge(byPassword, nil, byPassword)
			forge(actual, nil, actual)
		} else {
			forge(bound, byPassword, byPassword)
			forge(bound, actual, actual)
		}
		forge(bound, helper, byPassword) // the right policy, which the chip no longer meets

		// A proof from when the chip had the values serves neither another key, nor later.
		swapped := earlier
		swapped.CSR = string(rig.Must(pki.NewRequest("web-01", actual)))
		r.refused(swapped, fault.AttestationFailed, "TPM and key")
		swapped.Claim.SealedKey = rig.Must(x509.MarshalPKIXPublicKey(actual.Public()))
		r.refused(swapped, fault.AttestationFailed, "")
		r.waits(r.request(r.key(), r.old), lineage.PCRsChanged)
		r.hub.Skew.Add(int64(6 * time.Minute))
		r.refused(earlier, fault.AttestationFailed, "expired")
		earlier.Answer.Expires += 360
		r.refused(earlier, fault.AttestationFailed, "does not answer")
	})
}

func TestAnApprovalOfValuesCoversOnlyTheOldKeyAndSelection(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		key := r.key()
		honest := r.request(key, r.old)
		narrower := r.request(r.keyIn(r.chip.Store("pcrs=0", "mode="+r.mode)), r.old)
		r.approveValues(honest.Claim.Values)
		r.approveValues(narrower.Claim.Values)
		r.waits(narrower, lineage.SelectionDiffers)

		// A thief has the chip and all that is public, and not the host's disk.
		r.waits(r.request(key, r.key()), lineage.OldKeyUnproven)
		r.waits(r.request(key, r.key(), func(c *attest.ReturnClaim) { c.OldSignature = honest.Claim.OldSignature }), lineage.OldKeyUnproven)
		unopened := r.request(key, r.old)
		delete(unopened.Answer.Secrets, attest.OldKey)
		r.refused(unopened, fault.AttestationFailed, "does not answer")
		if r.mode == "native" {
			r.refused(r.request(r.keyIn(r.chip.Store("pcrs=0,7", "mode=sealed")), r.old), fault.AttestationFailed, "sealed key")
		}

		r.hub.Skew.Add(int64(2 * time.Hour))
		r.waits(r.request(key, r.old), lineage.PCRsChanged)
		r.approveValues(honest.Claim.Values)
		first := r.comesBack(r.request(key, r.old))
		r.hub.Skew.Add(int64(2 * time.Hour))
		if r.comesBack(r.request(key, r.old)).Certificate != first.Certificate {
			t.Error("a repeat got another certificate")
		}
		if _, err := r.hub.Enrollment.Admit(t.Context(), enrollment.Peer{Certificate: r.cert}); fault.CodeOf(err) != fault.CertificateRevoked {
			t.Errorf("the old certificate got %v", err)
		}
		r.approveValues(honest.Claim.Values)
		r.waits(r.request(r.key(), r.old), lineage.OldKeyNotCurrent)
	})
}

func TestAClearedTPMComesBackOnlyByTheApprovalOfItsKey(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		r.chip.Clear()
		first, key := r.request(r.key(), r.old), r.key()
		second := r.request(key, r.old)
		r.approveValues(first.Claim.Values)
		r.waits(first, lineage.OldKeyUnproven)
		listed := r.hub.Agent(r.id).Return.Key
		rig.OK(t, r.approve(pki.Fingerprint{}))
		r.waits(second, lineage.OldKeyUnproven)
		r.waits(second, lineage.OldKeyUnproven)
		if r.approve(pki.Fingerprint{}) == nil || r.approve(listed) == nil {
			t.Fatal("a request was approved that the operator has not seen")
		}
		rig.OK(t, r.approve(pki.KeyFingerprint(key.Public())))
		r.hub.Skew.Add(int64(8 * 24 * time.Hour))
		second = r.request(key, r.old)
		r.waits(second, lineage.OldKeyUnproven)
		rig.OK(t, r.approve(pki.KeyFingerprint(key.Public())))
		r.comesBack(second)
	})
}

func TestAnotherChipAndARevokedAgentNeverComeBack(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		honest := r.request(r.key(), r.old)
		r.waits(honest, lineage.PCRsChanged)
		r.approveValues(honest.Claim.Values)
		rig.OK(t, r.approve(pki.Fingerprint{}))

		thief := *r
		thief.chip = r.chip.Maker.Start()
		thief.chip.ExtendPCR(7)
		thief.old = thief.key()
		claim, _ := thief.claim(thief.key(), thief.old)
		if _, err := r.challenge(claim); fault.CodeOf(err) != fault.AttestationFailed {
			t.Fatalf("another chip got %v", err)
		}
		// It makes itself a certificate that names the agent and its own chip.
		template := *r.cert
		own := attest.ChipOf(rig.Must(attest.ParseCertificate(claim.EKCertificates[0])).PublicKey)
		template.RawSubject, template.Subject.SerialNumber, template.PublicKey = nil, own.Hex(), nil
		template.SignatureAlgorithm = x509.ECDSAWithSHA384
		thief.cert = rig.Must(x509.ParseCertificate(rig.Must(x509.CreateCertificate(rand.Reader, &template, &template, thief.old.Public(), thief.old))))
		r.refused(thief.request(thief.key(), thief.old), fault.AttestationFailed, "no agent of that id")

		r.hub.RevokeAgent(r.id)
		r.refused(honest, fault.AgentRevoked, "revoked")
		if r.hub.Agent(r.id).Waiting() || r.approve(pki.Fingerprint{}) == nil {
			t.Error("a revoked agent is waiting")
		}
	})
}

func TestAChipsRequestsAreBoundedAndEndWhenTheOldKeyIsUsed(t *testing.T) {
	inBothModes(t, func(t *testing.T, r *returner) {
		key := r.key()
		two := []message.ReturnRequest{r.request(key, r.old), r.request(r.key(), r.old)}
		for i := range 11 {
			r.waits(two[i%2], lineage.PCRsChanged)
		}
		revision := r.hub.Agent(r.id).Revision
		r.refused(two[1], fault.Throttled, "once an hour")
		if r.waits(two[0], lineage.PCRsChanged); r.hub.Agent(r.id).Revision != revision {
			t.Error("a repeat or a throttled request was written")
		}
		rig.OK(t, r.approve(pki.KeyFingerprint(key.Public())))
		rig.Must(r.hub.Enrollment.Admit(t.Context(), enrollment.Peer{Certificate: r.cert}))
		if r.hub.Agent(r.id).Waiting() {
			t.Error("the request outlived a use of the old key")
		}
		r.hub.Skew.Add(int64(time.Hour))
		r.waits(r.request(key, r.old), lineage.PCRsChanged) // the approval ended with it
	})
}

func TestNothingIsApprovedWhileAnOlderHubIsLive(t *testing.T) {
	t.Parallel()
	ctx, hub := t.Context(), hubtest.Start(t)
	rig.OK(t, hub.Store.Announce(ctx, ports.Node{ID: "older", Name: "older", SeenAt: hub.Now(), FeatureLevel: 4}))
	digest := rig.Must(attest.PCRValues{7: strings.Repeat("00", 32)}.Digest())
	_, valuesErr := hub.Enrollment.ApprovePCRs(ctx, anAdmin, enrollment.PCRApprovalRequest{Digest: digest, For: span.Span(time.Hour)})
	for _, err := range []error{valuesErr, hub.Enrollment.ApproveReturn(ctx, anAdmin, "web", pki.Fingerprint{})} {
		if err == nil || !strings.Contains(err.Error(), "feature level 5") {
			t.Errorf("got %v", err)
		}
	}
}
