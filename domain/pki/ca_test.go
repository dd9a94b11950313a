package pki_test

import (
	"testing"
	"time"

	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/test/rig/forge"
)

func TestACAMadeUnderAFastClockIsValidOnceTheClockIsRight(t *testing.T) {
	now := time.Now()
	fast := now.Add(40 * span.Day)
	root, err := pki.NewRoot(now.Add(-10 * span.Year))
	if err != nil {
		t.Fatal(err)
	}
	chain, err := root.IssueCA(forge.Key(t).Public(), fast)
	if err != nil {
		t.Fatal(err)
	}
	if err := pki.CheckCurrent("the CA", chain.CA(), now); err != nil {
		t.Error(err)
	}
	if left := chain.NotAfter().Sub(fast); left.Round(span.Day) != 5*span.Year {
		t.Errorf("it has %s left", left)
	}
}
