package workloads

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	pb "github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"github.com/spiffe/go-spiffe/v2/spiffeid"
	zx509 "github.com/zmap/zcrypto/x509"
	"github.com/zmap/zlint/v3"
	"github.com/zmap/zlint/v3/lint"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/programs"
)

// musts names the part of a standard in each failure. The codes, streams and validation of the
// Workload API are tested in adapters/workloadapi, and the endpoint's address in cmd/scout.
type musts struct{ *testing.T }

func (m musts) hold(rules map[string]bool) {
	m.Helper()
	for rule, holds := range rules {
		if !holds {
			m.Error("broken:", rule)
		}
	}
}

var (
	oidKeyUsage = asn1.ObjectIdentifier{2, 5, 29, 15}
	// The other sources are the rules of the public web, which a private CA does not follow.
	rfcLints = rig.Must(lint.GlobalRegistry().Filter(lint.FilterOptions{
		IncludeSources: lint.SourceList{lint.RFC5280, lint.RFC5480, lint.RFC3279, lint.RFC5891, lint.RFC8813},
	}))
)

func (m musts) passLints(what string, results *zlint.ResultSet) {
	m.Helper()
	passed := false
	for name, result := range results.Results {
		if passed = passed || result.Status == lint.Pass; result.Status >= lint.Error {
			m.Errorf("%s: %s: %s", what, name, result.Details)
		}
	}
	m.hold(map[string]bool{what + " passes some lint": passed})
}

func (m musts) certificate(cert *x509.Certificate) {
	m.Helper()
	m.passLints(cert.Subject.String(), zlint.LintCertificateEx(rig.Must(zx509.ParseCertificate(cert.Raw)), rfcLints))
	m.hold(map[string]bool{
		"X509-SVID 4.3: key usage is set, and critical": slices.ContainsFunc(cert.Extensions, func(e pkix.Extension) bool { return e.Id.Equal(oidKeyUsage) && e.Critical }),
		"X509-SVID 4.1: cA is stated":                   cert.BasicConstraintsValid,
	})
}

func (m musts) authority(ca *x509.Certificate) {
	m.certificate(ca)
	m.hold(map[string]bool{
		"X509-SVID 4.1, 4.3: a CA has cA and keyCertSign": ca.IsCA && ca.KeyUsage&x509.KeyUsageCertSign != 0,
		"X509-SVID 3.2: a CA's SPIFFE ID has no path":     len(ca.URIs) == 0 || len(ca.URIs) == 1 && ca.URIs[0].String() == trustDomain.IDString(),
		"X509-SVID 6.1: a bundle's CA is self-signed":     ca.CheckSignatureFrom(ca) == nil,
	})
}

func (m musts) svid(svid *pb.X509SVID, id string) {
	leaf, roots := rig.Must(x509.ParseCertificates(svid.X509Svid))[0], x509.NewCertPool()
	for _, ca := range rig.Must(x509.ParseCertificates(svid.Bundle)) {
		roots.AddCert(ca)
	}
	m.certificate(leaf)
	_, pathErr := leaf.Verify(x509.VerifyOptions{Roots: roots})
	parsed, idErr := spiffeid.FromString(svid.SpiffeId)
	_, keyErr := x509.ParsePKCS8PrivateKey(svid.X509SvidKey)
	m.hold(map[string]bool{
		"SPIFFE-ID 2: the ID is well formed":                       idErr == nil && svid.SpiffeId == id,
		"X509-SVID 2, API 5.1: the leaf is first, with one URI":    len(leaf.URIs) == 1 && leaf.URIs[0].String() == id,
		"X509-SVID 3.1: it has a path, and a subject":              parsed.Path() != "" && len(leaf.Subject.Names) > 0,
		"X509-SVID 4.1, 4.3: it signs, but no certificate nor CRL": !leaf.IsCA && leaf.KeyUsage == x509.KeyUsageDigitalSignature,
		"X509-SVID 4.4: it is for servers and clients":             slices.Equal(leaf.ExtKeyUsage, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}),
		"X509-SVID 5.1: it has a path to the bundle":               pathErr == nil,
		"API 5.1: the key is unencrypted PKCS#8":                   keyErr == nil,
	})
}

func decoded[T any](text []byte) (value T) {
	rig.Check(json.Unmarshal(text, &value))
	return value
}

func (m musts) token(token *pb.JWTSVID, id string, keys keySet) {
	parts := strings.Split(token.Svid, ".")
	if len(parts) != 3 {
		m.Fatal("broken: JWT-SVID 5.1: the serialization is compact")
	}
	header := decoded[map[string]string](rig.Must(base64.RawURLEncoding.DecodeString(parts[0])))
	claims := decoded[struct {
		Sub string
		Aud []string
		Exp int64
	}](rig.Must(base64.RawURLEncoding.DecodeString(parts[1])))
	m.hold(map[string]bool{
		"JWT-SVID 2: the header has nothing else":      slices.Equal(slices.Sorted(maps.Keys(header)), []string{"alg", "kid", "typ"}),
		"JWT-SVID 2.1, 2.3: alg and typ are permitted": header["alg"] == "RS256" && header["typ"] == "JWT",
		"JWT-SVID 2.2: kid names a key of the bundle":  slices.ContainsFunc(keys.Keys, func(k webKey) bool { return k.Kid != nil && *k.Kid == header["kid"] }),
		"JWT-SVID 3.1: sub is the SPIFFE ID":           claims.Sub == id && token.SpiffeId == id,
		"JWT-SVID 3.2, API 6.2.1: aud is as asked":     slices.Equal(claims.Aud, []string{"db", "cache"}),
		"JWT-SVID 3.3: exp is set":                     claims.Exp > time.Now().Unix(),
	})
}

type webKey struct {
	Kty, Use string
	Kid, D   *string
	X5c      [][]byte
}

// keySet fails to decode a number that is no integer.
type keySet struct {
	Keys     []webKey
	Sequence uint64 `json:"spiffe_sequence"`
	Hint     uint64 `json:"spiffe_refresh_hint"`
}

func (m musts) bundle(set keySet, cas []byte, tokenKeys int) {
	var listed []byte
	kids := map[string]bool{}
	for _, key := range set.Keys {
		m.hold(map[string]bool{
			"Bundle 4.2: kty and use are set, and the key is public": key.Kty != "" && (key.Use == "x509-svid" || key.Use == "jwt-svid") && key.D == nil,
			"X509-SVID 6.1: a CA has one x5c, and no kid":            key.Use != "x509-svid" || len(key.X5c) == 1 && key.Kid == nil,
		})
		if listed = append(listed, bytes.Join(key.X5c, nil)...); key.Use == "jwt-svid" && key.Kid != nil {
			kids[*key.Kid] = true
		}
	}
	m.hold(map[string]bool{
		"Bundle 4.1: it has a sequence and a hint":          set.Sequence > 0 && set.Hint > 0,
		"Bundle 4.1.3: it has the CAs that workloads have":  bytes.Equal(listed, cas),
		"JWT-SVID 6.1: each token key has a kid of its own": len(kids) == tokenKeys,
	})
}

func TestWhatIsServedFollowsTheSPIFFEStandardsAndPassesZlint(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*testing.T, *programs.Hub){
		"the Hub's own CA": func(*testing.T, *programs.Hub) {},
		"a company's CA and its twin": func(t *testing.T, hub *programs.Hub) {
			root, dir := forge.Holder{}.Issue(t, &x509.Certificate{
				Subject: pkix.Name{CommonName: "Acme"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
				PermittedDNSDomains: []string{"example.org"}, PermittedDNSDomainsCritical: true,
			}), t.TempDir()
			ca := root.CA(t, "Acme Workloads")
			hub.Do("key", "prepare", "workload-ca", "--ca-cert", write(dir+"/chain.pem", string(pki.EncodeCertificates(ca.Cert, root.Cert))),
				"--ca-key", write(dir+"/ca.key", string(rig.Must(pki.EncodePrivateKey(ca.Key))))).OK()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			hub := programs.StartHub(t)
			prepare(t, hub)
			musts{t}.serve(hub)
		})
	}
}

func (m musts) serve(hub *programs.Hub) {
	// SPIFFE-ID 2.3: an ID of 2048 bytes must work. Two rules for one ID must still have two hints.
	longest := "/" + strings.Repeat("a", 2047-len(trustDomain.IDString()))
	addRule(hub, "long --all-hosts --any-caller --path "+longest)
	addRule(hub, "shop --all-hosts --any-caller --key-type p384 --dns {name}.example.org --dns *.shop.example.org")
	// This name reads as a DNS name, which the company's CA does not permit.
	dotted := "twice." + strings.Repeat("v", 57)
	addRule(hub, dotted+" --all-hosts --any-caller --path /workload/shop")
	names, ids := []string{"long", "shop", dotted}, []string{trustDomain.IDString() + longest, idOf("shop").String(), idOf("shop").String()}
	app, doomed := join(m.T, hub, "app-01", "app").await(names...), join(m.T, hub, "app-02", "app").await(names...)

	// Endpoint 3, 3.1 and 5: gRPC, with no TLS and no credentials.
	conn := rig.Must(grpc.NewClient("unix://"+app.socket, grpc.WithTransportCredentials(insecure.NewCredentials())))
	defer conn.Close()
	api, ctx := pb.NewSpiffeWorkloadAPIClient(conn), metadata.AppendToOutgoingContext(m.Context(), "workload.spiffe.io", "true")
	stream := rig.Must(api.FetchX509SVID(ctx, &pb.X509SVIDRequest{}))
	first := rig.Must(stream.Recv())
	cas := rig.Must(rig.Must(api.FetchX509Bundles(ctx, &pb.X509BundlesRequest{})).Recv()).Bundles[trustDomain.IDString()]
	keys := decoded[keySet](rig.Must(rig.Must(api.FetchJWTBundles(ctx, &pb.JWTBundlesRequest{})).Recv()).Bundles[trustDomain.IDString()])
	request := &pb.JWTSVIDRequest{Audience: []string{"db", "cache"}}
	tokens := rig.Must(api.FetchJWTSVID(ctx, request)).Svids
	if len(first.Svids) != len(names) || len(tokens) != len(names) {
		m.Fatalf("broken: API 5.2.1, 6.2.1: each identity is served; got %d and %d", len(first.Svids), len(tokens))
	}
	for i, name := range names {
		m.svid(first.Svids[i], ids[i])
		m.token(tokens[i], ids[i], keys)
		m.hold(map[string]bool{
			"API 5.2.1, 6.2.1: hints are unique":      first.Svids[i].Hint == name && tokens[i].Hint == name,
			"API 5.2.2: it has its own domain's CAs":  bytes.Equal(first.Svids[i].Bundle, cas),
			"API 6.2.3: its own token is found valid": rig.Must(api.ValidateJWTSVID(ctx, &pb.ValidateJWTSVIDRequest{Audience: "db", Svid: tokens[i].Svid})).SpiffeId == ids[i],
		})
	}
	_, unmarked := api.FetchJWTSVID(m.Context(), request)
	m.hold(map[string]bool{
		"API 6.2.2: the JWT bundle has no key of another use": len(keys.Keys) == 1 && keys.Keys[0].X5c == nil,
		"Endpoint 6: a request needs the security header":     status.Code(unmarked) == codes.InvalidArgument,
		"Endpoint 7, API 2: the service is not extended":      status.Code(conn.Invoke(ctx, "/SpiffeWorkloadAPI/Describe", request, request)) == codes.Unimplemented,
	})
	m.authority(rig.Must(x509.ParseCertificate(cas)))

	lintCRL := func(response *pb.X509SVIDResponse) (revoked int) {
		list := rig.Must(zx509.ParseRevocationList(response.Crl[0]))
		m.passLints("the CRL", zlint.LintRevocationListEx(list, rfcLints))
		m.hold(map[string]bool{"API 4.3: each message has the whole state": len(response.Svids) == len(names)})
		return len(list.RevokedCertificates)
	}
	lintCRL(first)
	hub.Do("agent", "revoke", doomed.id).OK()
	defer time.AfterFunc(rig.Timeout, func() { conn.Close() }).Stop()
	for lintCRL(rig.Must(stream.Recv())) < len(names) {
		continue
	}

	published := func() keySet { return decoded[keySet]([]byte(hub.Do("bundle", "--format", "spiffe").OK().Stdout)) }
	before := published()
	m.bundle(before, cas, 1)
	hub.Do("key", "prepare", "jwt").OK()
	after := published()
	m.bundle(after, cas, 2)
	m.hold(map[string]bool{"Bundle 4.1.1: the sequence rises with a change": after.Sequence > before.Sequence})
}

func TestNoIDCanBeMadeThatTheStandardForbids(t *testing.T) {
	t.Parallel()
	for _, domain := range []string{"me@example.org", "example.org:443", "ex%41mple.org", "[::1]", "example.org?a", strings.Repeat("a.", 127) + "aa"} {
		programs.NewHub(t).Do("init", "--host", "127.0.0.1", "--trust-domain", domain).Fails(fault.Usage, "trust domain")
	}
	hub := programs.StartHub(t)
	addRule(hub, "shop --all-hosts --any-caller")
	before := hub.Do("workload", "export").OK().Stdout
	replace := func(path string) programs.Result {
		return hub.Do("workload", "add", "shop", "--replace", "--all-hosts", "--any-caller", "--path", path)
	}
	for _, path := range []string{"/", "/a/", "/a//b", "/a/./b", "/a/../b", "/a?b", "/a#b", "/a%2Fb", "/é"} {
		replace(path).Fails(fault.Usage, "not a SPIFFE path")
	}
	replace("/"+strings.Repeat("a", 2048-len(trustDomain.IDString()))).Fails(fault.Usage, "2048 bytes")
	if after := hub.Do("workload", "export").OK().Stdout; after != before {
		t.Errorf("the rules became %s", after)
	}
}
