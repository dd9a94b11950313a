package bench

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"testing"

	"cyphers.example/scout/adapters/enrollapi/wire"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
)

// turnsPerRule keeps each host under the bound on its certificates for one identity.
const turnsPerRule = 25

func BenchmarkWorkloadCertificate(b *testing.B) {
	hub := programs.StartHub(b)
	for turn := 0; turn <= *rounds; turn += turnsPerRule {
		hub.Do("workload", "add", string(ruleOf(turn)), "--all-hosts", "--any-caller", "--dns", "{id}.example.org")
	}
	key := rig.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	csr := string(rig.Must(pki.NewRequest("workload", key)))
	againstFloor(b, "workload certificate", atMost(1.2), hub, func(s *server, b *testing.B, turn int) {
		if turn == 1 {
			s.activate(b)
		}
		body := rig.Must(json.Marshal(workload.CertificateRequest{Name: ruleOf(turn), CSR: csr}))
		s.each(b, func(_ int, held credentials) error {
			response, err := held.client().Post("https://"+s.addr+wire.WorkloadCertificatePath, "application/json", bytes.NewReader(body))
			if err != nil {
				return err
			}
			defer response.Body.Close()
			reply, err := io.ReadAll(response.Body)
			if response.StatusCode != http.StatusOK || !bytes.Contains(reply, []byte("BEGIN CERTIFICATE")) {
				return fmt.Errorf("no certificate in the reply: %s: %s", response.Status, reply)
			}
			return err
		})
	})
}

func ruleOf(turn int) workload.Name { return workload.Name("shop-" + strconv.Itoa(turn/turnsPerRule)) }
