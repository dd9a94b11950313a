package hardware

import (
	"bytes"
	"crypto"
	"encoding/hex"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/crypto/ocsp"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/programs"
	"cyphers.example/scout/test/rig/softhsm"
)

func keyFiles(hub *programs.Hub) []string {
	return rig.Must(filepath.Glob(filepath.Join(hub.Dir, "keys", "*")))
}

func TestCSRMakesTheNextKeyInTheCurrentCAsStore(t *testing.T) {
	t.Parallel()
	token := softhsm.New(t)
	hub := hubWith(t, token).Init("--ca-key-store", string(token.Store()))
	makes := func(kind ports.KeyKind, flags ...string) {
		t.Helper()
		request := rig.Must(pki.ParseRequest([]byte(hub.Do(append([]string{"ca", "csr"}, flags...)...).OK().Stdout)))
		wantKind(t, filepath.Join(hub.Dir, "keys", pki.KeyFingerprint(request.Key).Hex()+".key"), kind)
	}
	makes(ports.PKCS11Key)
	makes(ports.PKCS11Key, "--config", write(t, t.TempDir(), "config.toml", `ca_key_store = "file"`))
	makes(ports.PKCS11Key, "--purpose", "workload-ca")
	makes(ports.FileKey, "--ca-key-store", "file")
	before := keyFiles(hub)
	hub.Do("ca", "csr", "--database", filepath.Join(t.TempDir(), "other.db")).Fails(fault.LocalState, "--ca-key-store")
	if !slices.Equal(before, keyFiles(hub)) {
		t.Error("a key was made without knowing where")
	}

	hub = hubWith(t, token).Init().Serve()
	hub.Do("key", "prepare", "workload-ca", "--key-store", string(token.Store())).OK()
	hub.Do("workload", "add", "shop", "--all-hosts", "--any-caller").OK()
	makes(ports.FileKey)
	makes(ports.PKCS11Key, "--purpose", "workload-ca")
}

func TestAReplacedPreparedKeyLeavesItsTokenUnlessItMayBeNeeded(t *testing.T) {
	t.Parallel()
	token := softhsm.New(t)
	store := string(token.Store())
	hub := hubWith(t, token).Init("--ca-key-store", store, "--signer-key-store", store).Serve()
	holds := func(files, pairs int) {
		t.Helper()
		if wantPairs(t, token, pairs); len(keyFiles(hub)) != files {
			t.Fatalf("want %d key files, got %q", files, keyFiles(hub))
		}
	}
	for i, prepare := range [][]string{
		{"ca", "prepare", "--root-key", filepath.Join(hub.Dir, "root.key")}, {"signer", "prepare"}, {"key", "prepare", "workload-ca"}, {"key", "prepare", "jwt"},
	} {
		hub.Do(prepare...).OK()
		hub.Do(prepare...).OK()
		holds(3+i, 3+i)
	}

	// Another Hub's key is not this one's to delete.
	id := bytes.Repeat([]byte{'a'}, 16)
	token.Generate("EC:secp384r1", "scout-hub-other-0123abcd", hex.EncodeToString(id))
	hub.Do("signer", "prepare", "--signer-key", string(token.Ref("object=scout-hub-other-0123abcd;id="+string(id)))).OK()
	hub.Do("signer", "prepare").OK()
	holds(6, 7)

	// Nor is one that a backup names, even in the database that the backup holds.
	backup := filepath.Join(t.TempDir(), "backup")
	hub.Do("backup", backup).OK()
	hub.Do("signer", "prepare").OK()
	holds(6, 8)
	hub.Stop().OK()
	rig.OK(t, os.RemoveAll(hub.Dir))
	hub.Do("restore", backup).OK()
	hub.Serve().Do("key", "prepare", "workload-ca").OK()
	holds(6, 9)
}

func TestHostsEnrollOnASlowTokenWhileOCSPIsFlooded(t *testing.T) {
	t.Parallel()
	token := softhsm.New(t)
	module := token.Faulty()
	hub := hubWith(t, token).Init("--ca-key-store", string(module.Store)).Serve()
	var requests [][]byte
	var url string
	for invitation := hub.Invite("--uses", "20"); len(requests) < 80; {
		scout := programs.NewScout(t)
		scout.Enroll(invitation).OK()
		certs := rig.Must(pki.ParseCertificates([]byte(read(t, scout.File("agent.crt")) + read(t, scout.File("ca.crt")))))
		for _, hash := range []crypto.Hash{crypto.SHA1, crypto.SHA256, crypto.SHA384, crypto.SHA512} {
			url, requests = certs[0].OCSPServer[0], append(requests, rig.Must(ocsp.CreateRequest(certs[0], certs[1], &ocsp.RequestOptions{Hash: hash})))
		}
	}
	invitation := hub.Invite("--uses", "2")

	module.Inject(softhsm.Slow)
	var askers sync.WaitGroup
	var answered atomic.Int64
	for _, request := range requests {
		askers.Go(func() {
			reply, err := http.Post(url, "application/ocsp-request", bytes.NewReader(request))
			if err != nil {
				t.Error(err)
				return
			}
			defer reply.Body.Close()
			body, _ := io.ReadAll(reply.Body)
			if _, err := ocsp.ParseResponse(body, nil); err == nil {
				answered.Add(1)
			} else if !bytes.Equal(body, ocsp.TryLaterErrorResponse) {
				t.Error(err)
			}
		})
	}
	rig.Eventually(t, "an OCSP response", func() bool { return answered.Load() > 0 })
	for range 2 {
		programs.NewScout(t).Enroll(invitation).OK()
	}
	askers.Wait()
	if log := hub.Log(); strings.Contains(log, "key_failing") {
		t.Errorf("the Hub blames its key:\n%s", log)
	}
}
