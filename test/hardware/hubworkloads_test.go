package hardware

import (
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"

	"github.com/spiffe/go-spiffe/v2/bundle/jwtbundle"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"

	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/softhsm"
)

func TestAHubSignsForWorkloadsWithKeysThatAreInItsToken(t *testing.T) {
	t.Parallel()
	token := softhsm.New(t)
	store := string(token.Store())
	hub := hubWith(t, token).Init("--ca-key-store", store, "--signer-key-store", store).Serve()
	host := serving(t, hub.Enroll())
	// works returns the CA's key id.
	works := func(name string) string {
		t.Helper()
		hub.Do("workload", "add", name, "--all-hosts", "--any-caller").OK()
		leaf := host.await(name).Leaf
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(hub.Do("bundle", "--format", "pem").OK().Stdout))
		chains, err := leaf.Verify(x509.VerifyOptions{Roots: roots})
		rig.OK(t, err)
		block, _ := pem.Decode([]byte(read(t, host.file(name, "crl.pem"))))
		rig.OK(t, rig.Must(x509.ParseRevocationList(block.Bytes)).CheckSignatureFrom(chains[0][1]))
		keys := rig.Must(jwtbundle.Parse(spiffeid.RequireFromURI(leaf.URIs[0]).TrustDomain(), []byte(hub.Do("bundle", "--format", "jwks").OK().Stdout)))
		jwt := host.Do("workload", "jwt", "--audience", "db", "--workload", name, "--workload-socket", host.socket).OK().Stdout
		_, err = jwtsvid.ParseAndValidate(strings.TrimSpace(jwt), keys, []string{"db"})
		rig.OK(t, err)
		return string(leaf.AuthorityKeyId)
	}
	first := works("shop")

	for _, purpose := range []string{"workload-ca", "jwt"} {
		hub.Do("key", "prepare", purpose).OK()
		hub.Do("backup", hub.Dir+".backup").OK()
		hub.Do("key", "switch", purpose, "--force").OK()
		hub.Do("key", "retire", purpose, "--force").OK()
	}
	hub.Stop().OK()
	hub.Serve()
	if works("logs") == first {
		t.Error("the retired CA still signs")
	}
	listed := hub.Do("key", "list").OK().Stdout
	if current := strings.Count(listed, "current"); current != 4 || strings.Count(listed, "pkcs11") < current {
		t.Errorf("not every key is in the token:\n%s", listed)
	}
}
