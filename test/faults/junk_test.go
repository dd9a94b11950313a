package faults

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
)

// An hour's refusals take at most this many rows: 500 sorts, and one for the rest of each action.
const refusalRows = 502

func TestJunkMakesTheHubNeitherSignNorStoreWithoutBound(t *testing.T) {
	t.Parallel()
	hub := startCapped(t)
	scout := hub.Enroll()
	leaf := must(pki.ParseCertificates(must(os.ReadFile(scout.File("agent.crt")))(t)))(t)[0]
	ca := must(pki.ParseCertificates(must(os.ReadFile(scout.File("ca.crt")))(t)))(t)[0]
	url, csr, rng := "https://"+hub.EnrollAddr+"/enroll", newCSR(t, "junk"), random(0)
	stranger := hub.tls.Clone()
	selfSigned, _ := rig.SelfSignedTLS(t)
	stranger.Certificates = selfSigned.Certificates
	before := len(events(hub.Hub))

	// Each source address is a refusal of another sort, which is the dearest junk there is.
	sources := size(600, 5000)
	for i := range sources {
		from := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 1, byte(i>>8), byte(i))}}
		transport := &http.Transport{DialContext: from.DialContext, TLSClientConfig: hub.tls}
		if i%10 == 0 {
			transport.TLSClientConfig = stranger
		}
		client := &http.Client{Transport: transport, Timeout: rig.Timeout}
		unknown := must(json.Marshal(message.EnrollRequest{CSR: csr, Token: lineage.Token(fmt.Sprintf("scout_enroll_%064x", rng.Uint64()))}))(t)
		if status, answer := post(t, client, url, unknown); status != http.StatusUnauthorized && status != http.StatusForbidden {
			t.Fatalf("an unknown token: %d %s", status, answer)
		}
		if status, answer := post(t, client, url, unknown[:rng.IntN(len(unknown))]); status != http.StatusBadRequest {
			t.Fatalf("a cut body: %d %s", status, answer)
		}
		madeUp := *leaf
		madeUp.SerialNumber = new(big.Int).Add(leaf.SerialNumber, big.NewInt(1+int64(rng.Uint32())))
		if _, answer := post(t, client, leaf.OCSPServer[0], must(ocsp.CreateRequest(&madeUp, ca, nil))(t)); !bytes.Equal(answer, ocsp.UnauthorizedErrorResponse) {
			t.Fatalf("a made-up serial got more than the unsigned refusal: %x", answer)
		}
		transport.CloseIdleConnections()
	}

	// ECDSA signatures are random, so equal bytes were signed once.
	question, client := must(ocsp.CreateRequest(leaf, ca, nil))(t), hub.client()
	signed := map[string]bool{}
	for range 100 {
		_, answer := post(t, client, leaf.OCSPServer[0], question)
		signed[string(answer)] = true
		signed[string(fetch(t, hub.PKIAddr, strings.TrimPrefix(leaf.CRLDistributionPoints[0], "http://"+hub.PKIAddr)))] = true
	}
	if len(signed) != 2 {
		t.Errorf("the same two questions, asked 100 times, were signed %d times", len(signed))
	}

	var stored []event
	rig.Eventually(t, "every refusal to be counted", func() bool {
		counted := 0
		stored = events(hub.Hub)[before:]
		for _, e := range stored {
			counted += e.Count
		}
		return counted == sources
	})
	rows := map[time.Time]int{} // the run may cross the top of an hour
	for _, e := range stored {
		if e.Action != "agent.refuse" {
			t.Errorf("junk led to %+v", e)
		}
		rows[e.At.UTC().Truncate(time.Hour)]++
	}
	for hour, n := range rows {
		if n > refusalRows {
			t.Errorf("the refusals of %s took %d rows", hour, n)
		}
	}
	t.Logf("%d refusals from as many addresses took %d rows", sources, len(stored))
	hub.Connect()
}
