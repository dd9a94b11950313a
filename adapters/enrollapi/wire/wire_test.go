package wire_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"cyphers.example/scout/adapters/enrollapi/wire"
)

const (
	request = `{"csr_pem":"c","enrollment_token":"t"}`
	reply   = `{"agent_id":"a","cert_pem":"c","resource_spiffe_uri":"u","re_enrollment_token":"t","acceptance_policy":"p","acceptance_policy_signer":"s"}`
)

func TestTheBodiesOfEnrollAreStrict(t *testing.T) {
	for good, decode := range map[string]func([]byte) error{
		request: func(body []byte) error { _, err := wire.DecodeRequest(body); return err },
		reply:   func(body []byte) error { _, err := wire.DecodeReply(body); return err },
	} {
		if err := decode([]byte(good + "\n")); err != nil {
			t.Errorf("%s: %v", good, err)
		}
		for _, bad := range []string{
			good + "{}", good[:len(good)-1], "null", "[]", `{"extra":1,` + good[1:], strings.Replace(good, "_pem", "_PEM", 1),
			strings.Replace(good, `"c"`, `null`, 1), strings.Replace(good, `"c"`, `""`, 1), strings.Replace(good, `"c"`, `7`, 1),
		} {
			if decode([]byte(bad)) == nil {
				t.Errorf("%s was accepted", bad)
			}
		}
	}
}

func TestTheReplyHasExactlyItsSixFields(t *testing.T) {
	decoded, _ := wire.DecodeReply([]byte(reply))
	if encoded, _ := json.Marshal(decoded); string(encoded) != reply {
		t.Errorf("got %s", encoded)
	}
}

func FuzzBodies(f *testing.F) {
	f.Add([]byte(`{"hostname":"h","segment":"","location":null,"labels":{"k":"v"},` + request[1:]))
	f.Add([]byte(reply))
	f.Fuzz(func(t *testing.T, body []byte) {
		survives(t, body, wire.DecodeRequest)
		survives(t, body, wire.DecodeReply)
	})
}

func survives[T any](t *testing.T, body []byte, decode func([]byte) (T, error)) {
	first, err := decode(body)
	if err != nil {
		return
	}
	encoded, _ := json.Marshal(first)
	if second, err := decode(encoded); err != nil || !cmp.Equal(first, second, cmpopts.EquateEmpty()) {
		t.Errorf("%s does not survive encoding: %v", body, err)
	}
}
