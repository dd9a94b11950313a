package keys

import (
	"bytes"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig/softhsm"
	"cyphers.example/scout/test/rig/swtpm"
)

func onTPM(options ...string) func(testing.TB) ports.KeyStore {
	return func(t testing.TB) ports.KeyStore { return swtpm.StartBlank(t).Store(options...) }
}

var stores = []struct {
	name  string
	kind  ports.KeyKind
	start func(testing.TB) ports.KeyStore
}{
	{"file", ports.FileKey, func(testing.TB) ports.KeyStore { return "file" }},
	{"tpm", ports.TPMKey, onTPM()},
	{"tpm with PCRs", ports.TPMKey, onTPM("pcrs=0,7")},
	{"sealed", ports.SealedKey, onTPM("mode=sealed")},
	{"sealed with PCRs", ports.SealedKey, onTPM("mode=sealed", "pcrs=7")},
	{"pkcs11", ports.PKCS11Key, func(t testing.TB) ports.KeyStore { return softhsm.InProcess(t).Store() }},
}

// subject is one store under test.
type subject struct {
	*testing.T
	keys  ports.Keys
	store ports.KeyStore
	kind  ports.KeyKind
}

var contract = map[string]func(subject){
	"a key is P-384 and signs with every SHA-2 hash": signsWithEveryHash,
	"each key is new": eachKeyIsNew,
	"a reference opens the same key however it was saved": opensAsSaved,
	"a reference names a store that makes its like":       locates,
	"a reference cut short is damaged local state":        refusesDamage,
	"a key signs for many goroutines at once":             signsConcurrently,
	"a key serves a certificate and TLS":                  servesTLS,
	"only a key made in a TPM offers attestation":         attestsOnlyNative,
	"only a token lists keys, and deleting is repeatable": listsAndDeletes,
}

func TestEveryStoreKeepsTheContract(t *testing.T) {
	for _, s := range stores {
		t.Run(s.name, func(t *testing.T) {
			store := s.start(t)
			for name, clause := range contract {
				t.Run(name, func(t *testing.T) { clause(subject{t, keystore.New(), store, s.kind}) })
			}
		})
	}
}

func (s subject) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s subject) create(owner ports.KeyOwner) ports.Key {
	s.Helper()
	key, err := s.keys.Create(s.Context(), s.store, owner)
	s.must(err)
	return key
}

func (s subject) signs(key ports.Key, hash crypto.Hash) {
	s.Helper()
	digest := make([]byte, hash.Size())
	rand.Read(digest)
	signature, err := key.Sign(rand.Reader, digest, hash)
	if err != nil || !ecdsa.VerifyASN1(key.Public().(*ecdsa.PublicKey), digest, signature) {
		s.Errorf("no valid %v signature: %v", hash, err)
	}
}

func signsWithEveryHash(s subject) {
	key := s.create("a")
	if curve := key.Public().(*ecdsa.PublicKey).Curve; curve != elliptic.P384() {
		s.Errorf("the curve is %s", curve.Params().Name)
	}
	for _, hash := range []crypto.Hash{crypto.SHA256, crypto.SHA384, crypto.SHA512} {
		s.signs(key, hash)
	}
}

func eachKeyIsNew(s subject) {
	first, second := s.create("a"), s.create("a")
	if pki.SameKey(first.Public(), second.Public()) || bytes.Equal(first.Ref(), second.Ref()) {
		s.Error("two keys are one")
	}
	s.signs(first, crypto.SHA384)
}

func opensAsSaved(s subject) {
	key := s.create("a")
	clean := string(key.Ref())
	utf16 := []byte{0xff, 0xfe}
	for _, b := range key.Ref() {
		utf16 = append(utf16, b, 0)
	}
	for form, saved := range map[string]string{
		"as given":     clean,
		"no line end":  strings.TrimSpace(clean),
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"indented":     "\n  " + strings.ReplaceAll(clean, "\n", "\n  "),
		"UTF-16":       string(utf16),
	} {
		opened, err := keystore.New().Open(s.Context(), ports.KeyRef(saved))
		if err != nil || !pki.SameKey(opened.Public(), key.Public()) {
			s.Fatalf("%s: not the same key: %v", form, err)
		}
		if saved == clean && string(opened.Ref()) != clean {
			s.Error("opening changed the reference")
		}
		s.signs(opened, crypto.SHA384)
	}
}

func locates(s subject) {
	home, err := s.keys.Locate(s.create("a").Ref())
	if err != nil || home.Kind != s.kind || home.Store != s.store || (home.ID != "") != (s.kind == ports.PKCS11Key) {
		s.Errorf("got %v, %v; want a %s key in %s", home, err, s.kind, s.store)
	}
}

func refusesDamage(s subject) {
	ref := s.create("a").Ref()
	for _, size := range []int{0, 5, len(ref) / 4, len(ref) / 2} {
		_, openErr := s.keys.Open(s.Context(), ref[:size])
		_, locateErr := s.keys.Locate(ref[:size])
		if fault.KindOf(openErr) != fault.LocalState || fault.KindOf(locateErr) != fault.LocalState {
			s.Errorf("%d bytes: Open says %v, Locate says %v", size, openErr, locateErr)
		}
	}
}

func signsConcurrently(s subject) {
	keys := []ports.Key{s.create("a"), s.create("b")}
	var group sync.WaitGroup
	for i := range 40 {
		group.Go(func() { s.signs(keys[i%2], crypto.SHA384) })
	}
	group.Wait()
}

func servesTLS(s subject) {
	key := s.create("a")
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{}, &x509.Certificate{}, key.Public(), key)
	s.must(err)
	identity := []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}}
	near, far := net.Pipe()
	defer near.Close()
	served := make(chan error, 1)
	go func() {
		defer far.Close()
		served <- tls.Server(far, &tls.Config{Certificates: identity, ClientAuth: tls.RequireAnyClientCert, SessionTicketsDisabled: true}).Handshake()
	}()
	// Each side still checks the other's handshake signature, which is the point here.
	s.must(tls.Client(near, &tls.Config{Certificates: identity, InsecureSkipVerify: true}).Handshake())
	s.must(<-served)
}

func attestsOnlyNative(s subject) {
	if _, offers := s.create("a").(ports.Attester); offers != (s.kind == ports.TPMKey) {
		s.Errorf("offers attestation: %v", offers)
	}
}

func listsAndDeletes(s subject) {
	lists := func(want ...ports.KeyRef) {
		s.Helper()
		if s.kind != ports.PKCS11Key {
			want = nil
		}
		got, err := s.keys.List(s.Context(), s.store, "lister")
		s.must(err)
		order := func(a, b ports.KeyRef) int { return bytes.Compare(a, b) }
		slices.SortFunc(got, order)
		slices.SortFunc(want, order)
		if slices.CompareFunc(got, want, order) != 0 {
			s.Errorf("listed %q, want %q", got, want)
		}
	}
	old, kept, foreign := s.create("lister"), s.create("lister"), s.create("lister-2")
	lists(old.Ref(), kept.Ref())
	s.must(s.keys.Delete(s.Context(), old.Ref()))
	s.must(s.keys.Delete(s.Context(), old.Ref()))
	lists(kept.Ref())
	s.signs(kept, crypto.SHA384)
	s.signs(foreign, crypto.SHA384)
}
