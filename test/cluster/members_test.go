package cluster

import (
	"bufio"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// greeted reports whether a Hub goes on from the handshake to treat this end as a route.
func greeted(conn net.Conn) bool {
	defer conn.Close()
	rig.Check(conn.SetDeadline(time.Now().Add(rig.Timeout)))
	_, _ = fmt.Fprintf(conn, `CONNECT {"user":"vera","pass":%q,"name":"other","cluster":"scout"}`+"\r\nPING\r\n", password)
	line, _ := bufio.NewReader(conn).ReadString('\n')
	return strings.HasPrefix(line, "INFO") || strings.HasPrefix(line, "PONG")
}

// routeCertificate derives the key anew, since Hubs of different releases must agree on it.
func (c *cluster) routeCertificate() tls.Certificate {
	secret := strings.TrimSpace(string(rig.Must(os.ReadFile(c.secret))))
	key := ed25519.NewKeyFromSeed(rig.Must(hkdf.Key(sha256.New, []byte(secret), nil, "scout cluster route key", ed25519.SeedSize)))
	der := rig.Must(x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key))
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

func TestOnlyTheSecretMakesAMember(t *testing.T) {
	t.Parallel()
	c := start(t)
	first := c.hubs[0]
	first.addUser("vera").Wait().OK()
	_, id := c.hubs[1].connect()

	c.step("a Hub with the keys and another secret stays outside", func() {
		outsider := c.newMember(3)
		first.giveKeys(outsider)
		outsider.Serve("--cluster-secret-file", write(t, rand.Text()+rand.Text()))
		rig.Eventually(t, "it to say why", func() bool { return strings.Contains(outsider.Log(), "does not hold this cluster's secret") })
		if peers := outsider.gauge("cluster_peers"); peers != 0 || outsider.Agent(id).Connected {
			t.Errorf("it has %d peers, or hears of the Scouts", peers)
		}
		outsider.Stop().OK()
	})

	c.step("a Scout's certificate and a user's password stay outside", func() {
		rig.Must(logInAsVera(t, first.NATSAddr))
		scout := apply(first.Invite().Token).granted(t, first.EnrollAddr)
		dial := func() net.Conn { return rig.Must(net.Dial("tcp", first.clusterAddr)) }
		for name, conn := range map[string]func() net.Conn{
			"a password":          dial,
			"a password over TLS": func() net.Conn { return tls.Client(dial(), trustAny()) },
			"a Scout's certificate": func() net.Conn {
				return tls.Client(dial(), trustAny(tls.Certificate{Certificate: [][]byte{scout.Cert.Raw}, PrivateKey: scout.Key}))
			},
			"the secret": func() net.Conn { return tls.Client(dial(), trustAny(c.routeCertificate())) },
		} {
			if in := greeted(conn()); in != (name == "the secret") {
				t.Errorf("with %s: let in %t", name, in)
			}
		}
	})

	c.step("with every user removed, the cluster stays whole and a Hub joins again", func() {
		first.Do("user", "remove", "vera").OK()
		c.everywhere("no users", func(i int) bool { return len(c.hubs[i].users()) == 0 })
		c.hubs[2].Stop().OK()
		c.hubs[2].Start()
		c.awaitMesh()
		for _, h := range c.hubs {
			h.Do("agent", "command", id, "ping", "--timeout", rig.Timeout.String()).OK()
		}
	})
}

func TestASwitchWaitsForAHubThatLacksTheNewKey(t *testing.T) {
	t.Parallel()
	c := start(t)
	first, late := c.hubs[0], c.hubs[2]
	scout, old := first.Connect(), first.authority().CA
	first.Do("ca", "prepare", "--root-key", filepath.Join(first.Dir, "root.key")).OK()
	first.Do("backup", filepath.Join(t.TempDir(), "backup")).OK()
	first.giveKeys(c.hubs[1])
	lacking := func(n int) {
		rig.Eventually(t, fmt.Sprint(n, " Hubs to lack the key"), func() bool { return len(first.authority().CAs[1].Lacking) == n })
	}
	lacking(1)
	// Lacking only a prepared key, a Hub starts and warns.
	late.Stop().OK()
	if late.Serve(); !strings.Contains(late.Log(), "key_missing") {
		t.Errorf("no warning:\n%s", late.Log())
	}
	for _, h := range c.hubs {
		h.Do("ca", "switch").Fails(fault.Usage, "cannot sign with its key")
	}

	first.giveKeys(late)
	lacking(0)
	next := programs.JSON[authority](c.hubs[1].Do("ca", "switch", "--json")).CA
	c.everywhere("the new CA", func(i int) bool { return c.hubs[i].Invite().CA == next })
	if next == old {
		t.Fatal("the CA is the same")
	}
	for _, h := range c.hubs {
		programs.NewScout(t).Enroll(h.Invite(), "--hub-url", "https://"+h.EnrollAddr).OK()
	}
	late.Do("agent", "command", scout.Status().AgentID, "rotate", "--timeout", rig.Timeout.String()).OK()
	if pin := programs.JSON[authority](scout.Do("status", "--json")).CA; pin != next {
		t.Errorf("the Scout pins %s, want %s", pin, next)
	}
}
