// Guessers floods a test's own Hub with bad logins, and prints each outcome on a line.
//
// It is a program of its own so that it is built without the race detector. Under that, its
// side of 200 handshakes can outlast the Hub's patience, and no guess arrives.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"
)

const guessers, guessesEach = 200, 250

func main() {
	admin := flag.String("admin", "", "the admin API's loopback address")
	broker := flag.String("nats", "", "the loopback address of NATS")
	flag.Parse()
	caPEM, err := io.ReadAll(os.Stdin)
	roots := x509.NewCertPool()
	if err != nil || !roots.AppendCertsFromPEM(caPEM) {
		log.Fatal("give the Hub's CA on standard input")
	}

	var flood sync.WaitGroup
	for i := range guessers {
		flood.Go(func() {
			pace := rate.NewLimiter(1, 1) // a guesser who is turned away at once waits a second
			for n := 0; n < guessesEach && pace.Wait(context.Background()) == nil; n++ {
				g := guess{
					name: []string{"alice", "nobody"}[i/2%2],
					// A new address each time, so that the throttle spares the Hub none.
					from:  &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 1, byte(n), byte(i+1))}},
					trust: &tls.Config{RootCAs: roots, MinVersion: tls.VersionTLS13},
				}
				if i%2 == 0 {
					fmt.Println("admin", g.atAdminAPI(*admin))
				} else {
					fmt.Println("nats", g.atNATS(*broker))
				}
			}
		})
	}
	flood.Wait()
}

type guess struct {
	name  string
	from  *net.Dialer
	trust *tls.Config
}

type outcome string

const (
	admitted   outcome = "admitted"
	denied     outcome = "denied"
	unanswered outcome = "unanswered"
)

func (g guess) atAdminAPI(addr string) outcome {
	client := http.Client{
		Transport: &http.Transport{TLSClientConfig: g.trust, DialContext: g.from.DialContext, DisableKeepAlives: true},
		Timeout:   time.Minute,
	}
	reply, err := client.Get("https://" + g.name + ":guess@" + addr + "/v1/whoami")
	if err != nil {
		return unanswered
	}
	defer reply.Body.Close()
	switch reply.StatusCode {
	case http.StatusOK:
		return admitted
	case http.StatusUnauthorized:
		return denied
	}
	return outcome(strconv.Itoa(reply.StatusCode))
}

func (g guess) atNATS(addr string) outcome {
	conn, err := nats.Connect("tls://"+addr,
		nats.Secure(g.trust), nats.UserInfo(g.name, "guess"), nats.SetCustomDialer(g.from), nats.NoReconnect(), nats.Timeout(time.Minute))
	switch {
	case err == nil:
		conn.Close()
		return admitted
	case errors.Is(err, nats.ErrAuthorization):
		return denied
	}
	return unanswered
}
