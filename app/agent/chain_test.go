package agent_test

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"slices"
	"testing"

	"cyphers.example/scout/adapters/enrollapi/client"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

// overlapping makes a handshake at a second address while each enrollment request is on its way, as a slow reply
// causes.
type overlapping struct {
	ports.EnrollClient
	t         *testing.T
	url       string
	handshake ports.Handshake
}

func (o overlapping) Dial(url string, handshake ports.Handshake) ports.EnrollClient {
	o.EnrollClient, o.handshake = client.Dialer{}.Dial(url, handshake), handshake
	return o
}

func (o overlapping) Enroll(ctx context.Context, request message.EnrollRequest) (message.EnrollReply, error) {
	reply, err := o.EnrollClient.Enroll(ctx, request)
	second := client.Dialer{}.Dial(o.url, o.handshake)
	defer second.Close()
	if _, err := second.Info(ctx); err == nil {
		o.t.Error("a server without the Hub's key has answered")
	}
	return reply, err
}

func TestAHandshakeThatFailsBesideTheHubsAddsNoRootToTheChain(t *testing.T) {
	atEnrollmentAndRotation(t, "an impostor", func(t *testing.T, s *server, h *scout, act func() error) {
		hub, foreign := s.hub, forge.Root(t, "foreign")
		crossSigned := rig.Must(x509.CreateCertificate(rand.Reader, hub.root.Cert, foreign.Cert, hub.root.Cert.PublicKey, foreign.Key))
		impostor, _ := listen(t, hub)
		impostor.shows.Store(chainOf(forge.Holder{Cert: hub.leaf().Cert, Key: forge.Key(t)}, hub.ca(),
			forge.Holder{Cert: rig.Must(x509.ParseCertificate(crossSigned))}, foreign))
		h.Config.Hub = overlapping{t: t, url: impostor.URL}
		if h.restart(); h.Stored().Cert != nil {
			rig.OK(t, h.open())
		}
		rig.OK(t, act())
		if chain := h.Stored().Chain; !slices.EqualFunc(chain, []*x509.Certificate{hub.ca().Cert, hub.root.Cert}, (*x509.Certificate).Equal) {
			t.Errorf("ca.crt ends in %s", chain[len(chain)-1].Subject)
		}
	})
}
