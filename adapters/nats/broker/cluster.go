package broker

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"cyphers.example/scout/adapters/internal/listen"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
)

// Cluster joins the brokers of several Hubs.
type Cluster struct {
	// Addr is where the other Hubs connect, as host:port.
	Addr string
	// Peers are the Hubs' cluster addresses. This Hub's own may be among them.
	Peers []string
	// Secret is the same on every Hub. Whoever has it can join the cluster.
	Secret string
}

// Peers is how many other Hubs this one is joined with.
func (b *Broker) Peers() int { return b.server.NumRemotes() }

func (c Cluster) configure(options *server.Options) error {
	if c.Addr == "" && len(c.Peers) > 0 {
		return fault.Usage.Errorf("there are cluster peers, but no address at which they can reach this Hub").Hint("add --cluster-addr")
	} else if c.Addr == "" {
		return nil
	}
	host, port, err := splitAddr(c.Addr)
	if err != nil {
		return err
	}
	config, err := routeTLS(strings.TrimSpace(c.Secret))
	if err != nil {
		return err
	}
	options.Cluster = server.ClusterOpts{
		Name: "scout", Host: host, Port: port, TLSConfig: config,
		TLSTimeout: timeout.Seconds(), AuthTimeout: timeout.Seconds(), PingInterval: 5 * time.Second, WriteDeadline: timeout,
		// One route to each peer, as there is one account.
		PoolSize: -1,
		// Scouts get their brokers from the enrollment port. A node's own address is of no use behind a load balancer.
		NoAdvertise: true,
	}
	for _, peer := range c.Peers {
		peer = strings.TrimSpace(peer)
		if host, port, err := splitAddr(peer); err != nil || host == "" || port == server.RANDOM_PORT {
			return fault.Usage.Errorf("the cluster peer %.80q is not a host with a port", peer).Hint("give that Hub's --cluster-addr, as in hub2.example.org:6222")
		}
		options.Routes = append(options.Routes, &url.URL{Scheme: "nats-route", Host: peer})
	}
	return nil
}

// routeTLS makes both ends prove that they hold the key derived from the secret. The certificate only carries that
// key, so no CA, name or clock matters.
func routeTLS(secret string) (*tls.Config, error) {
	if err := account.CheckClusterSecret(secret); err != nil {
		return nil, err
	}
	seed, err := hkdf.Key(sha256.New, []byte(secret), nil, "scout cluster route key", ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	key := ed25519.NewKeyFromSeed(seed)
	public := key.Public().(ed25519.PublicKey)
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, public, key)
	if err != nil {
		return nil, err
	}
	return &tls.Config{
		MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true,
		Certificates:       []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection compares the key itself
		VerifyConnection: func(state tls.ConnectionState) error {
			if len(state.PeerCertificates) == 0 || !public.Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("the peer does not hold this cluster's secret; give every Hub the same --cluster-secret-file")
			}
			return listen.CheckCertificateSize(state)
		},
	}, nil
}
