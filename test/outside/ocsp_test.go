package outside_test

import (
	"fmt"
	"strings"
	"testing"

	"cyphers.example/scout/test/rig/programs"
)

func TestOCSPAnswersForEveryCertificateAndTakesASignedRequest(t *testing.T) {
	t.Parallel()
	hub := programs.StartHub(t)
	j, good, revoked := newJudge(t, hub), leafOf(t, hub.Enroll()), hub.Enroll()
	j.save("good.pem", "CERTIFICATE", good.Raw)
	j.save("revoked.pem", "CERTIFICATE", leafOf(t, revoked).Raw)
	j.says("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout asker.key -subj /CN=asker -out asker.pem")
	ask := fmt.Sprintf("ocsp %s -url %s -issuer issuing.pem ", trust, good.OCSPServer[0])
	const verified, signed = "Response verify OK", "-signer asker.pem -signkey asker.key "

	j.says(ask+"-cert good.pem -cert revoked.pem", verified, "good.pem: good", "revoked.pem: good")
	hub.Do("agent", "revoke", revoked.Status().AgentID).OK()
	for _, options := range []string{"", "-sha512 ", signed} {
		answer := j.says(ask+options+"-serial 7 -cert good.pem -cert revoked.pem", verified, "7: unknown", "good.pem: good", "revoked.pem: revoked")
		if strings.Contains(answer, "Status times invalid") {
			t.Errorf("the answer is not current:\n%s", answer)
		}
	}
	j.says(ask+signed+"-cert revoked.pem", verified, "revoked.pem: revoked")
	// OpenSSL verifies a response about two CAs only if it is told to trust the responder.
	j.says(ask+fmt.Sprintf("-VAfile issuing.pem -cert good.pem -issuer root.pem -serial %#x", good.SerialNumber),
		verified, "good.pem: good", fmt.Sprintf("%#x: unknown", good.SerialNumber))
	j.says(ask+"-serial 7 -serial 8", "unauthorized")
	j.says(ask+strings.Repeat("-cert good.pem ", 17), "malformedrequest")
}
