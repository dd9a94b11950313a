package lineage_test

import (
	"log/slog"
	"strings"
	"testing"

	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/pki"
)

func TestATokenTellsItsKindAndStaysOutOfLogs(t *testing.T) {
	for kind, token := range map[lineage.TokenKind]lineage.Token{
		lineage.Enrollment:   new(lineage.TokenRecord).Mint(),
		lineage.Recovery:     (&lineage.TokenRecord{Recovers: "a"}).Mint(),
		lineage.ReEnrollment: lineage.ReEnrollmentToken([]byte("secret"), pki.NewSerial(1)),
	} {
		var log strings.Builder
		slog.New(slog.NewTextHandler(&log, nil)).Info("", "token", token)
		if token.Kind() != kind || token[:len(token)-1].Kind() != "" || strings.Contains(log.String(), string(token[20:])) {
			t.Errorf("a %s token has the kind %q, and is logged as %s", kind, token.Kind(), log.String())
		}
	}
}

func TestAReEnrollmentTokenNeedsTheSecretAndTheSerial(t *testing.T) {
	serial := pki.NewSerial(1)
	token := lineage.ReEnrollmentToken([]byte("secret"), serial)
	if token == lineage.ReEnrollmentToken([]byte("other"), serial) || token == lineage.ReEnrollmentToken([]byte("secret"), pki.NewSerial(1)) {
		t.Error("the token does not depend on both")
	}
}

func FuzzToken(f *testing.F) {
	f.Add("scout_enroll_" + strings.Repeat("0", 64))
	f.Fuzz(func(t *testing.T, text string) {
		token := lineage.Token(text)
		if kind := token.Kind(); kind != "" && len(text) != len("scout_"+kind+"_")+64 || len(token.Digest()) != 64 {
			t.Errorf("%q has the kind %q and the digest %s", text, kind, token.Digest())
		}
	})
}
