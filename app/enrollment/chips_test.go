package enrollment_test

import (
	"crypto/x509"
	"strings"
	"testing"

	"cyphers.example/scout/app/enrollment"
	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/ports"
	"cyphers.example/scout/test/rig"
	"cyphers.example/scout/test/rig/forge"
)

func TestTheWeakerProofsNeedTheirOtherOptionAndEveryHub(t *testing.T) {
	h := newHub(t)
	h.TPMRoots = x509.NewCertPool()
	refused := func(request enrollment.TokenRequest, cause string) {
		t.Helper()
		if _, err := h.CreateToken(t.Context(), operator, request); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want a refusal about %q", err, cause)
		}
	}
	refused(enrollment.TokenRequest{RequireTPM: new(true), NoEKCert: true}, "none is named")
	refused(enrollment.TokenRequest{AllowSealed: new(true)}, "needs no TPM")

	older := ports.Node{ID: "older", SeenAt: h.now, FeatureLevel: 2}
	for _, request := range []enrollment.TokenRequest{
		{RequireTPM: new(true), AllowSealed: new(true)}, {Chip: attest.ChipOf(forge.Key(t).Public()), NoEKCert: true},
	} {
		rig.OK(t, h.hub.Store.Announce(t.Context(), older))
		refused(request, "feature level 3")
		h.hub.Token(enrollment.TokenRequest{RequireTPM: new(true)})
		rig.OK(t, h.hub.Store.Leave(t.Context(), older.ID))
		h.hub.Token(request)
	}
}
