// Barenats is the baseline for a connected fleet: nats-server, with mutual TLS under a deployment's CA. It checks
// only the chain, limits no client to its subjects, and answers each heartbeat with nothing.
//
// Usage: barenats PORT CA-CHAIN CA-KEY
package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"cyphers.example/scout/adapters/nats/wire"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/pki"
)

func main() {
	ca := pki.Issuer{Chain: must(pki.ParseCertificates(must(os.ReadFile(os.Args[2])))), Key: must(pki.ParsePrivateKey(must(os.ReadFile(os.Args[3]))))}
	roots := x509.NewCertPool()
	roots.AddCert(ca.Chain[0])
	s := must(server.NewServer(&server.Options{
		Host: "127.0.0.1", Port: must(strconv.Atoi(os.Args[1])), NoSystemAccount: true, MaxConn: 1 << 20,
		TLSConfig: &tls.Config{
			MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, Certificates: []tls.Certificate{hubCertificate(ca)},
			ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: roots,
		},
		// These are the Hub's. With the library's own, a fleet that reconnects would time out.
		TLSTimeout: 10, AuthTimeout: 10, PingInterval: 30 * time.Second, DisableShortFirstPing: true,
	}))
	s.Start()
	own := must(nats.Connect("", nats.InProcessServer(s), nats.Timeout(time.Minute)))
	must(own.Subscribe(wire.AnyAgent.Heartbeat(), func(beat *nats.Msg) { _ = beat.Respond([]byte("{}")) }))
	fmt.Println("ready")
	s.WaitForShutdown()
}

// hubCertificate is what a Scout accepts as its Hub's.
func hubCertificate(ca pki.Issuer) tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	leaf := must(ca.IssueHub(must(identity.ParseTrustDomain(identity.DefaultTrustDomain)), []string{"127.0.0.1"}, key.Public(), time.Now()))
	staple := must(ca.SignOCSP(pki.OCSPRequest{Serial: pki.SerialOf(leaf)}, time.Time{}, time.Now()))
	cert := tls.Certificate{Certificate: [][]byte{leaf.Raw}, PrivateKey: key, OCSPStaple: staple.DER}
	for _, link := range ca.Chain {
		cert.Certificate = append(cert.Certificate, link.Raw)
	}
	return cert
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
