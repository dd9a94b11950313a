package workloads

import (
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"github.com/spiffe/go-spiffe/v2/spiffeid"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
)

// mishap is what goes wrong with one request.
type mishap string

const (
	none         mishap = ""
	lostRequest  mishap = "a lost request"
	lostReply    mishap = "a lost reply"
	failedWrites mishap = "a database that cannot write"
	hostDies     mishap = "a host that dies before the reply"
	hubDies      mishap = "a Hub that dies before its reply"
)

var mishaps = []mishap{lostRequest, lostReply, failedWrites, hostDies, hubDies}

func calm(string) mishap { return none }

var (
	errLost     = fault.Unreachable.Errorf("lost on the way")
	errDatabase = fault.Unreachable.Errorf("the database is unavailable").Code(fault.Unavailable)
)

type client interface {
	ports.EnrollClient
	ports.ReceiptClient
	ports.WorkloadClient
}

// line is a host's connection to the enrollment port. It holds each of the Hub's answers against the oracle.
type line struct {
	client
	*host
}

// Dial implements ports.HubDialer.
func (h *host) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	return &line{h.w.net.Dial(url, handshake).(client), h}
}

// carry takes a request to the Hub and its reply back, or does not. The witness may be nil.
func carry[Reply any](l *line, what string, ask func() (Reply, error), witness func(Reply)) (nothing Reply, _ error) {
	w := l.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if l.killed() {
		return nothing, errLost
	}
	mishap := l.mishap(what)
	if mishap != none {
		w.reach(string(mishap))
		w.note("    %s, %s", l.host, what)
	}
	if mishap == lostRequest {
		return nothing, errLost
	}
	if mishap == failedWrites {
		w.hub.Store.Fail(nil, errDatabase)
		defer w.hub.Store.Fail(nil, nil)
	}
	reply, err := ask()
	if err != nil {
		w.note("    %s, %s: %v", l.host, what, err)
	} else if witness != nil {
		witness(reply)
	}
	switch mishap {
	case none, failedWrites:
		return reply, err
	case hostDies:
		l.dead.Store(true)
	case hubDies:
		w.net.Change(w.restartHub)
	default:
	}
	return nothing, errLost
}

func (l *line) Close() { l.client.Close() }

func (l *line) Enroll(ctx context.Context, request message.EnrollRequest) (message.EnrollReply, error) {
	return carry(l, "enroll", func() (message.EnrollReply, error) { return l.client.Enroll(ctx, request) }, func(reply message.EnrollReply) {
		if l.enrolled != nil {
			l.enrolled(identity.AgentID(path.Base(rig.Must(pki.ParseCertificates([]byte(reply.Certificate)))[0].URIs[0].Path)))
		}
	})
}

func (l *line) Policy(ctx context.Context) (message.SignedPolicy, error) {
	return carry(l, "policy", func() (message.SignedPolicy, error) { return l.client.Policy(ctx) }, nil)
}

func (l *line) Info(ctx context.Context) (message.HubInfo, error) {
	return carry(l, "info", func() (message.HubInfo, error) { return l.client.Info(ctx) }, nil)
}

func (l *line) WorkloadManifest(ctx context.Context) (workload.Manifest, error) {
	return carry(l, "manifest", func() (workload.Manifest, error) { return l.client.WorkloadManifest(ctx) }, nil)
}

func (l *line) WorkloadTrust(ctx context.Context) (workload.Trust, error) {
	return carry(l, "trust", func() (workload.Trust, error) { return l.client.WorkloadTrust(ctx) }, nil)
}

func (l *line) ExchangeReceipt(ctx context.Context, held message.Receipt) (message.Receipt, error) {
	w := l.w
	return carry(l, "receipt", func() (message.Receipt, error) { return l.client.ExchangeReceipt(ctx, held) }, func(reply message.Receipt) {
		if shown := w.receipts[held.Receipt]; shown.signer == w.signers && shown.at.After(w.known.facts[l.id].at) {
			w.reach("a receipt was taken")
			w.known.assign(l.id, shown.facts)
			l.promised = nil
		}
		if reply.Receipt != "" {
			w.receipts[reply.Receipt] = receipt{w.known.facts[l.id], w.signers}
		}
	})
}

func (l *line) WorkloadCertificate(ctx context.Context, request workload.CertificateRequest) (workload.CertificateReply, error) {
	ask := func() (workload.CertificateReply, error) { return l.client.WorkloadCertificate(ctx, request) }
	return carry(l, "certificate", ask, func(reply workload.CertificateReply) {
		w, leaf := l.w, rig.Must(pki.ParseCertificates([]byte(reply.Chain)))[0]
		cert := &certificate{leaf, l.id, request.Name}
		w.note("    %s gets %s", l.host, namesIn(leaf))
		switch {
		case !w.known.stillGiven(cert):
			w.fail("not given: %s got %s", l.host, namesIn(leaf))
		case keyID(leaf.AuthorityKeyId) != w.known.cas.current:
			w.fail("a CA that is not the current one has signed")
		case !w.recorded(l.id, pki.SerialOf(leaf)):
			w.fail("not recorded: the Hub has handed out %s", namesIn(leaf))
		}
		w.issued[pki.SerialOf(leaf)], w.known.revoked[cert] = cert, false
	})
}

func (l *line) WorkloadToken(ctx context.Context, request workload.TokenRequest) (workload.TokenReply, error) {
	ask := func() (workload.TokenReply, error) { return l.client.WorkloadToken(ctx, request) }
	return carry(l, "token", ask, func(reply workload.TokenReply) {
		w, token := l.w, rig.Must(jwt.ParseSigned(string(reply.Token), []jose.SignatureAlgorithm{jose.RS256}))
		var claims jwt.Claims
		rig.Check(token.UnsafeClaimsWithoutVerification(&claims))
		said := names(fmt.Sprintf("%s[%s.example.org]", spiffeid.RequireFromString(claims.Subject).Path(), w.known.facts[l.id].name))
		if said != w.known.gives(l.id, request.Name) {
			w.fail("not given: %s got a token for %s", l.host, claims.Subject)
		}
		if keyID(token.Headers[0].KeyID) != w.known.tokenKeys.current {
			w.fail("a token key that is not the current one has signed")
		}
	})
}

// recorded reports whether the Hub could revoke a certificate.
func (w *world) recorded(agent identity.AgentID, serial pki.Serial) bool {
	return slices.Contains(rig.Must(w.hub.Store.WorkloadSerials(w.ctx, agent)), serial)
}
