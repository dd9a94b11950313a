package cluster

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"cyphers.example/scout/test/rig"
)

func TestAHostExportsWhatAnotherHubPreparesAndRevokes(t *testing.T) {
	t.Parallel()
	c, dir := start(t), filepath.Join(t.TempDir(), "export")
	withKey, without := c.hubs[0], c.hubs[1]
	exported := func(name string) string {
		content, _ := os.ReadFile(filepath.Join(dir, name)) // it is missing at first
		return string(content)
	}
	without.Enroll().Run("--nats-url", "tls://"+without.NATSAddr, "--export-dir", dir).AwaitConnected(true)
	rig.Eventually(t, "the bundle", func() bool { return exported("bundle.pem") != "" })

	withKey.Do("ca", "prepare", "--root-key", filepath.Join(withKey.Dir, "root.key")).OK()
	rig.Eventually(t, "the prepared CA and its CRL", func() bool {
		return strings.Count(exported("bundle.pem")+exported("crl.pem"), "BEGIN") == 4
	})

	other := withKey.Enroll()
	c.hubs[2].Do("agent", "revoke", other.Status().AgentID).OK()
	began := time.Now()
	rig.Eventually(t, "the revocation", func() bool {
		block, _ := pem.Decode([]byte(exported("crl.pem")))
		listed := rig.Must(x509.ParseRevocationList(block.Bytes)).RevokedCertificateEntries
		return len(listed) == 1 && listed[0].SerialNumber.Cmp(other.Certificate().SerialNumber) == 0
	})
	t.Logf("the revocation took %s", time.Since(began))
}
