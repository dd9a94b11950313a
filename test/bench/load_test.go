package bench

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

const atOnce = 16

// applicant is a key with its CSR. They are made once, to keep the client's share of the cores small.
type applicant struct {
	key *ecdsa.PrivateKey
	csr string
}

var applicants = sync.OnceValue(func() (all []applicant) {
	for i := range *requests {
		key := rig.Must(ecdsa.GenerateKey(elliptic.P384(), rand.Reader))
		all = append(all, applicant{key, string(rig.Must(pki.NewRequest("host-"+strconv.Itoa(i), key)))})
	}
	return all
})

// credentials are what a host shows. A new host has no certificate.
type credentials struct {
	token lineage.Token
	certs []tls.Certificate
}

// server is the Hub or the floor.
type server struct {
	*programs.Process
	addr string
	// tokens has one for each turn. With another token, the same key is another agent.
	tokens []lineage.Token
	// hosts are those of the last turn.
	hosts []credentials
	// aside is what it has spent on requests that are not being measured.
	aside cost
}

func startFloor(b *testing.B) *server {
	path := filepath.Join(b.TempDir(), "floor")
	programs.Command{Args: []string{"go", "build", "-o", path, "./floor"}}.Run(b).OK()
	floor := programs.Command{Args: []string{path}}.Start(b)
	rig.Eventually(b, "the floor's address", func() bool { return strings.HasSuffix(floor.Output(), "\n") })
	return &server{Process: floor, addr: strings.TrimSpace(floor.Output()), tokens: make([]lineage.Token, *rounds+1)}
}

func serverOf(hub *programs.Hub) *server {
	s := &server{Process: hub.Process, addr: hub.EnrollAddr}
	for range *rounds + 1 {
		s.tokens = append(s.tokens, lineage.Token(hub.Invite("--uses", strconv.Itoa(*requests)).Token))
	}
	return s
}

// enroll is a turn of first enrollments.
func (s *server) enroll(b *testing.B, turn int) {
	s.hosts = make([]credentials, *requests)
	for i := range s.hosts {
		s.hosts[i].token = s.tokens[turn]
	}
	s.renew(b, turn)
}

// renew is a turn in which each host trades what it holds for a certificate for another key.
func (s *server) renew(b *testing.B, turn int) {
	s.each(b, func(i int, held credentials) (err error) {
		s.hosts[i], err = s.post(held, applicants()[(i+turn)%*requests])
		return err
	})
}

func (s *server) each(b *testing.B, request func(int, credentials) error) {
	var group errgroup.Group
	group.SetLimit(atOnce)
	for i, held := range s.hosts {
		group.Go(func() error { return request(i, held) })
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
}

// rotate is renew as a real Scout does it: it has used its certificate before, and that request made it active.
func (s *server) rotate(b *testing.B, turn int) {
	s.activate(b)
	s.renew(b, turn)
}

// activate has each host use its certificate, outside the measurement.
func (s *server) activate(b *testing.B) {
	start := time.Now()
	s.aside.cpu += cpuDuring(b, s.Process, func() {
		s.each(b, func(_ int, held credentials) error {
			response, err := held.client().Get("https://" + s.addr + "/v1/hub")
			if err != nil {
				return err
			}
			return response.Body.Close()
		})
	})
	s.aside.elapsed += time.Since(start)
}

func (c credentials) client() *http.Client {
	return &http.Client{Timeout: time.Minute, Transport: &http.Transport{
		DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: c.certs},
	}}
}

// post makes one request, on a connection of its own.
func (s *server) post(held credentials, next applicant) (credentials, error) {
	body := rig.Must(json.Marshal(message.EnrollRequest{
		CSR: next.csr, Token: held.token, Hostname: "host.example.org", Labels: identity.Labels{"role": "web", "site": "north"},
	}))
	return s.send("/enroll", body, held, next)
}

func (s *server) send(path string, body []byte, held credentials, next applicant) (credentials, error) {
	response, err := held.client().Post("https://"+s.addr+path, "application/json", bytes.NewReader(body))
	if err != nil {
		return held, err
	}
	defer response.Body.Close()
	var reply message.EnrollReply
	body, _ = io.ReadAll(response.Body) // a cut body holds no certificate
	_ = json.Unmarshal(body, &reply)
	cert, _ := pem.Decode([]byte(reply.Certificate))
	if cert == nil {
		return held, fmt.Errorf("no certificate in the reply: %s: %s", response.Status, body)
	}
	return credentials{reply.ReEnrollmentToken, []tls.Certificate{{Certificate: [][]byte{cert.Bytes}, PrivateKey: next.key}}}, nil
}

// cost is that of one request.
type cost struct{ cpu, elapsed time.Duration }

func (c cost) perSecond() float64 { return 1 / c.elapsed.Seconds() }

// compare warms two servers up, and has them take turns in the order ABBA, so that both meet
// the same machine. CPU time counts from first to last, with what a server does between its turns.
func compare(b *testing.B, turn func(*server, *testing.B, int), first, second *server) (cost, cost) {
	servers, costs := [2]*server{first, second}, [2]cost{}
	for _, s := range servers {
		s.enroll(b, 0)
	}
	before := [2]time.Duration{cpuTime(b, first.Process), cpuTime(b, second.Process)}
	for round := 1; round <= *rounds; round++ {
		for _, i := range []int{round % 2, 1 - round%2} {
			start := time.Now()
			turn(servers[i], b, round)
			costs[i].elapsed += time.Since(start)
		}
	}
	n := time.Duration(*rounds * *requests)
	for i, s := range servers {
		costs[i] = cost{cpu: (cpuTime(b, s.Process) - before[i] - s.aside.cpu) / n, elapsed: (costs[i].elapsed - s.aside.elapsed) / n}
	}
	return costs[0], costs[1]
}
