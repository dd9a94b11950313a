package bench

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/join"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/issuer"
	"cyphers.example/scout/test/rig/programs"
)

// BenchmarkJoin tries the usual signature of an OIDC token, and the dearest one that the manual names.
func BenchmarkJoin(b *testing.B) {
	for _, key := range []jose.JSONWebKey{
		{Algorithm: string(jose.RS256), KeyID: "rsa", Key: rig.Must(rsa.GenerateKey(rand.Reader, 2048))},
		{Algorithm: string(jose.ES384), KeyID: "ec", Key: rig.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))},
	} {
		b.Run(key.Algorithm, func(b *testing.B) { joinAgainstEnrollment(b, key) })
	}
}

func joinAgainstEnrollment(b *testing.B, key jose.JSONWebKey) {
	provider, hub := issuer.Start(b), programs.NewHub(b)
	provider.UseKey(key)
	hub.Env = []string{provider.Env}
	hub.Init().Serve()
	hub.Do("join", "add", "cloud", "--oidc-issuer", string(provider.URL), "--claim", "project=shop", "--instance-claim", "vm",
		"--segment", "web", "--name", "vm-{vm}").OK()
	ca := rig.Must(pki.ParseFingerprint(hub.Invite().CA))

	joining := serverOf(hub)
	joins, enrollments := compare(b, func(s *server, b *testing.B, turn int) {
		if s != joining {
			s.enroll(b, turn)
			return
		}
		s.each(b, func(i int, _ credentials) error {
			host := applicants()[i]
			claims := issuer.Claims{"project": "shop", "vm": fmt.Sprint(turn, "-", i)}
			_, err := s.send(wire.JoinPath, rig.Must(json.Marshal(message.JoinRequest{
				Rule: "cloud", CSR: host.csr, OIDCToken: provider.Token(join.AudienceFor(ca, pki.KeyFingerprint(host.key.Public())), claims),
				Hostname: "host.example.org", Labels: identity.Labels{"role": "web", "site": "north"},
			})), credentials{}, host)
			return err
		})
	}, joining, serverOf(programs.StartHub(b)))
	if got, want := len(hub.Agents()), (*rounds+1)**requests; got != want {
		b.Fatalf("the Hub has %d agents, want %d", got, want)
	}
	what := "join by an " + key.Algorithm + " token"
	report(b, what+": the Hub's CPU", milliseconds(joins.cpu), "ms", target{})
	report(b, what+": against an enrollment", float64(joins.cpu)/float64(enrollments.cpu), "×", atMost(1.5))
}
