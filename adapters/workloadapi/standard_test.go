package workloadapi

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"encoding/json"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	pb "github.com/spiffe/go-spiffe/v2/proto/spiffe/workload"
	"github.com/spiffe/go-spiffe/v2/svid/jwtsvid"
	"github.com/spiffe/go-spiffe/v2/svid/x509svid"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
	"cyphers.example/scout/test/rig/workloadtest"
)

var nobody = workload.Callers{User: "4999"}

func validClaims() jwt.Claims {
	return jwt.Claims{Subject: workloadtest.ID("shop").String(), Audience: []string{"db"}, Issuer: "hub", Expiry: jwt.NewNumericDate(time.Now().Add(time.Hour))}
}

func signed(claims jwt.Claims) string {
	return workloadtest.Sign(jose.RS256, workloadtest.TokenKey(), "JWT", claims)
}

// Go-spiffe checks that the leaf comes first, and that the key is unencrypted PKCS#8 and belongs to it.
func TestGoSpiffeGetsAndVerifiesBothKindsOfSVID(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	f.Give("shop", anyone)
	f.Give("till", anyone)
	f.Give("other", nobody)
	client, ctx := f.spiffe(), t.Context()

	svids, bundles := rig.Must(client.FetchX509SVIDs(ctx)), rig.Must(client.FetchX509Bundles(ctx))
	tokens, keys := rig.Must(client.FetchJWTSVIDs(ctx, jwtsvid.Params{Audience: "db", ExtraAudiences: []string{"cache"}})), rig.Must(client.FetchJWTBundles(ctx))
	if len(svids) != 2 || len(tokens) != 2 || !rig.Must(client.FetchX509Context(ctx)).Bundles.Bundles()[0].Equal(bundles.Bundles()[0]) {
		t.Fatalf("got %d certificates and %d tokens, or two different bundles", len(svids), len(tokens))
	}
	for i, name := range []workload.Name{"shop", "till"} {
		id, _, err := x509svid.Verify(svids[i].Certificates, bundles)
		if err != nil || id != workloadtest.ID(name) || svids[i].Hint != string(name) {
			t.Errorf("certificate %d is %s with the hint %q: %v", i, id, svids[i].Hint, err)
		}
		token := rig.Must(jwtsvid.ParseAndValidate(tokens[i].Marshal(), keys, []string{"cache"}))
		if token.ID != id || tokens[i].Hint != string(name) || rig.Must(client.ValidateJWTSVID(ctx, token.Marshal(), "db")).ID != id {
			t.Errorf("token %d is %s with the hint %q", i, token.ID, tokens[i].Hint)
		}
	}
	one := rig.Must(client.FetchJWTSVIDs(ctx, jwtsvid.Params{Audience: "db", Subject: workloadtest.ID("till")}))
	if len(one) != 1 || one[0].ID != workloadtest.ID("till") {
		t.Errorf("asking for one identity gave %v", one)
	}
	wantCode(t, "another's token", errOf(client.FetchJWTSVID(ctx, jwtsvid.Params{Audience: "db", Subject: workloadtest.ID("other")})), codes.PermissionDenied)
}

func TestEveryMethodNeedsTheSecurityHeader(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	f.Give("shop", anyone)
	p := f.self()
	p.wantFromAll(f.ctx, codes.OK)
	for _, values := range [][]string{nil, {"TRUE"}, {"false"}, {""}, {"true", "false"}} {
		p.wantFromAll(metadata.NewOutgoingContext(f.ctx, metadata.MD{"workload.spiffe.io": values}), codes.InvalidArgument)
	}
}

func TestTheOptionalProfileIsUnimplemented(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	wantCode(t, "FetchWITSVID", first(f.self().FetchWITSVID(f.ctx, &pb.WITSVIDRequest{})), codes.Unimplemented)
	wantCode(t, "FetchWITBundles", first(f.self().FetchWITBundles(f.ctx, &pb.WITBundlesRequest{})), codes.Unimplemented)
}

func TestOnlyACallerThatSurelyHasNoIdentityIsDenied(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	p := f.self()
	f.Give("other", nobody)
	f.Give("unset", workload.Callers{})
	p.wantFromAll(f.ctx, codes.PermissionDenied)
	f.Edit(func(s *workload.Snapshot) { s.Ready = false })
	p.wantFromAll(f.ctx, codes.Unavailable)

	f.Give("shop", anyone)
	f.Edit(func(s *workload.Snapshot) { s.Ready, s.SVIDs[1].Chain, s.SVIDs[1].Key = true, nil, nil })
	wantCode(t, "no certificate", errOf(p.watch().Recv()), codes.Unavailable)
	f.SetHub(fault.Denied.Errorf("a restored Hub does not know this host"))
	wantCode(t, "a Hub that refuses", errOf(p.FetchJWTSVID(f.ctx, &pb.JWTSVIDRequest{Audience: []string{"db"}})), codes.Unavailable)
	// The bundle is a mandatory field.
	f.Give("shop", anyone)
	f.Edit(func(s *workload.Snapshot) { s.Bundle = workload.Bundle{} })
	p.wantFromAll(f.ctx, codes.Unavailable)
}

func TestAStreamCarriesTheWholeStateOnlyWhenItChangesAndEndsWithTheRight(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	f.Give("shop", anyone)
	p := f.self()
	svids := p.watch()
	anchors, keys := rig.Must(p.FetchX509Bundles(f.ctx, &pb.X509BundlesRequest{})), rig.Must(p.FetchJWTBundles(f.ctx, &pb.JWTBundlesRequest{}))
	wantNext(t, svids, "shop")
	rig.Must(anchors.Recv())
	rig.Must(keys.Recv())

	// Each later check would get the surplus message instead of its own.
	for range 20 {
		f.Give("other", nobody)
		wantNext(t, p.watch(), "shop")
	}
	f.Give("till", anyone)
	wantNext(t, svids, "shop", "till")
	renewed := f.Give("shop", anyone)
	if got := wantNext(t, svids, "shop", "till"); !bytes.HasPrefix(got.Svids[0].X509Svid, renewed.Raw) || len(got.Crl) != 1 {
		t.Error("the message lacks the new certificate, or the CRL")
	}
	crl, anchor := f.CRL(2), forge.Root(t, "next").Cert.Raw
	f.Edit(func(s *workload.Snapshot) {
		s.CRLs, s.Bundle.Anchors = [][]byte{crl}, [][]byte{s.Bundle.Anchors[0], anchor}
	})
	if got := wantNext(t, svids, "shop", "till"); !bytes.Equal(got.Crl[0], crl) || !bytes.HasSuffix(got.Svids[1].Bundle, anchor) {
		t.Error("the message lacks the new CRL or anchor")
	}
	if got := rig.Must(anchors.Recv()); !bytes.Equal(got.Crl[0], crl) || !bytes.HasSuffix(got.Bundles["spiffe://example.org"], anchor) {
		t.Error("the bundles lack the new CRL or anchor")
	}
	f.Edit(func(s *workload.Snapshot) {
		s.Bundle.TokenKeys = []workload.TokenKey{s.Bundle.TokenKeys[0], {ID: "second", Key: s.Bundle.TokenKeys[0].Key}}
	})
	var set jose.JSONWebKeySet
	rig.OK(t, json.Unmarshal(rig.Must(keys.Recv()).Bundles["spiffe://example.org"], &set))
	if len(set.Keys) != 2 || len(set.Key("second")) != 1 {
		t.Errorf("the JWK set should have the two token keys and no other: %v", set)
	}

	f.Withdraw("shop")
	wantNext(t, svids, "till")
	f.Give("till", nobody)
	wantCode(t, "FetchX509SVID", errOf(svids.Recv()), codes.PermissionDenied)
	wantCode(t, "FetchX509Bundles", errOf(anchors.Recv()), codes.PermissionDenied)
	wantCode(t, "FetchJWTBundles", errOf(keys.Recv()), codes.PermissionDenied)
}

func TestStoppingEndsAStreamAsUnavailableAndRemovesTheSocket(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	f.Give("shop", anyone)
	stream := f.self().watch()
	wantNext(t, stream, "shop")
	f.stop()
	wantCode(t, "the stream", errOf(stream.Recv()), codes.Unavailable)
	if _, err := os.Stat(f.path); err == nil {
		t.Error("the socket is still there")
	}
}

func TestRequestsWithoutAMandatoryFieldAreInvalid(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	f.Give("shop", anyone)
	p := f.self()
	for _, request := range []*pb.JWTSVIDRequest{{}, {Audience: []string{"db", ""}}, {Audience: []string{"db"}, SpiffeId: "shop"}} {
		wantCode(t, request.String(), errOf(p.FetchJWTSVID(f.ctx, request)), codes.InvalidArgument)
	}
	for _, request := range []*pb.ValidateJWTSVIDRequest{{Audience: "db"}, {Svid: signed(validClaims())}} {
		wantCode(t, request.String(), errOf(p.ValidateJWTSVID(f.ctx, request)), codes.InvalidArgument)
	}
}

func TestValidationFollowsTheJWTSVIDStandard(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	f.Give("db", anyone)
	p := f.self()
	validate := func(token string) (*pb.ValidateJWTSVIDResponse, error) {
		return p.ValidateJWTSVID(f.ctx, &pb.ValidateJWTSVIDRequest{Audience: "db", Svid: token})
	}
	good := rig.Must(validate(signed(validClaims())))
	if claims := good.Claims.AsMap(); good.SpiffeId != validClaims().Subject || claims["sub"] != good.SpiffeId || claims["aud"] != "db" || claims["exp"] == nil || claims["iss"] != "hub" {
		t.Errorf("got %v", good)
	}
	with := func(edit func(*jwt.Claims)) string {
		claims := validClaims()
		edit(&claims)
		return signed(claims)
	}
	snapshot, _ := f.Workloads()
	parts := strings.Split(signed(validClaims()), ".")
	for what, token := range map[string]string{
		"another audience":     with(func(c *jwt.Claims) { c.Audience = []string{"cache"} }),
		"no audience":          with(func(c *jwt.Claims) { c.Audience = nil }),
		"no expiry":            with(func(c *jwt.Claims) { c.Expiry = nil }),
		"expired":              with(func(c *jwt.Claims) { c.Expiry = jwt.NewNumericDate(time.Now().Add(-2 * time.Minute)) }),
		"no SPIFFE ID":         with(func(c *jwt.Claims) { c.Subject = "shop" }),
		"another trust domain": with(func(c *jwt.Claims) { c.Subject = "spiffe://other.org/workload/shop" }),
		"another key":          workloadtest.Sign(jose.RS256, rig.Must(rsa.GenerateKey(rand.Reader, 1024)), "JWT", validClaims()),
		"another type":         workloadtest.Sign(jose.RS256, workloadtest.TokenKey(), "at+jwt", validClaims()),
		"HMAC":                 workloadtest.Sign(jose.HS256, snapshot.Bundle.TokenKeys[0].Key, "JWT", validClaims()),
		"no algorithm":         base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none","kid":"first"}`)) + "." + parts[1] + ".",
		"JSON serialization":   `{"protected":"` + parts[0] + `","payload":"` + parts[1] + `","signature":"` + parts[2] + `"}`,
	} {
		wantCode(t, what, errOf(validate(token)), codes.InvalidArgument)
	}
}

func TestTheSocketReplacesOnlyADeadSocket(t *testing.T) {
	t.Parallel()
	f := serve(t, options{})
	file, dead := filepath.Join(filepath.Dir(f.path), "file"), filepath.Join(filepath.Dir(f.path), "dead")
	rig.OK(t, os.WriteFile(file, nil, 0o600))
	for _, path := range []string{f.path, file} {
		if _, err := Listen(path, f); fault.KindOf(err) != fault.LocalState {
			t.Errorf("%s: got %v", path, err)
		}
	}
	crashed := rig.Must(net.ListenUnix("unix", &net.UnixAddr{Name: dead}))
	crashed.SetUnlinkOnClose(false)
	crashed.Close()
	ended, end := context.WithCancel(t.Context())
	end()
	// A process that another test is starting may still hold the socket.
	rig.Eventually(t, "the dead socket to be replaced", func() bool {
		server, err := Listen(dead, f)
		return err == nil && server.Serve(ended) == nil
	})
}
