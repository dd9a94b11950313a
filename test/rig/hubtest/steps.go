package hubtest

import (
	"crypto"
	"crypto/x509"

	"cyphers.example/scout/app/ca"
	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/app/records"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
)

// Credential is the Hub's reply to an enrollment or a rotation, with its certificate parsed.
type Credential struct {
	message.EnrollReply
	Cert *x509.Certificate
}

// Request asks for a certificate with a name, for a key.
func Request(token lineage.Token, name string, key crypto.Signer) message.EnrollRequest {
	return message.EnrollRequest{CSR: string(rig.Must(pki.NewRequest(name, key))), Token: token}
}

// Ask puts a request to the enrollment service.
func (h *Hub) Ask(from enrollment.Peer, request message.EnrollRequest) (Credential, error) {
	reply, err := h.Enrollment.Enroll(h.t.Context(), from, request)
	if err != nil {
		return Credential{}, err
	}
	return Credential{reply, rig.Must(pki.ParseCertificates([]byte(reply.Certificate)))[0]}, nil
}

// Token makes an enrollment token.
func (h *Hub) Token(request enrollment.TokenRequest) lineage.Token {
	return rig.Must(h.Enrollment.CreateToken(h.t.Context(), setup.Operator, request)).Token
}

// Agent reads an agent from the database.
func (h *Hub) Agent(id identity.AgentID) lineage.Agent {
	return rig.Must(h.Store.Store.Family(h.t.Context(), id, pki.Serial{})).Agent
}

// RevokeAgent changes only the database, as a revocation on another Hub does.
func (h *Hub) RevokeAgent(id identity.AgentID) {
	rig.Check(records.Decide(h.t.Context(), h.Store, id, pki.Serial{}, func(record *lineage.AgentRecord) error {
		record.Revoke(setup.Operator, h.Now())
		return nil
	}))
}

// NoteBackup records that a backup holds every key, which a switch waits for.
func (h *Hub) NoteBackup() {
	h.t.Helper()
	rig.OK(h.t, ca.RecordBackup(h.t.Context(), h.Store, rig.Must(h.Ring.Held()), setup.Operator.Did("backup.store", h.Now(), "")))
}

// Chain is the current CA's.
func (h *Hub) Chain() pki.Chain { return h.Issuer(pki.Fingerprint{}).Chain }

// NextCA has the Hub make a key, and the generated root certify it. The CA is not yet prepared.
func (h *Hub) NextCA() pki.Chain {
	root := pki.Issuer{Chain: h.Chain()[1:], Key: rig.Must(pki.ParsePrivateKey(h.RootKey))}
	request := rig.Must(pki.ParseRequest(rig.Must(h.RequestCA(h.t.Context(), setup.Operator, ""))))
	return rig.Must(root.IssueCA(request.Key, h.Now()))
}
