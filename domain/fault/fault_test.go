package fault

import (
	"errors"
	"fmt"
	"io"
	"testing"
	"time"
)

func TestKindsAreTheDocumentedExitCodes(t *testing.T) {
	for i, kind := range []Kind{KindOf(nil), KindOf(io.EOF), Usage, Unreachable, Transport, Trust, Protocol, Denied, KeyStore, LocalState} {
		if int(kind) != i {
			t.Errorf("exit code %d became %d", i, kind)
		}
	}
}

func TestTheOutermostOfEachDetailWins(t *testing.T) {
	inner := Unreachable.Errorf("inner: %w", io.EOF).Hint("inner").Code(Throttled).RetryAfter(time.Second)
	err := fmt.Errorf("top: %w", KeyStore.Errorf("outer: %w", inner).Hint("outer"))
	if KindOf(err) != KeyStore || HintOf(err) != "outer" || CodeOf(err) != Throttled || RetryAfterOf(err) != time.Second ||
		!errors.Is(err, io.EOF) || err.Error() != "top: outer: inner: EOF" {
		t.Errorf("got %d, %q, %q, %s: %v", KindOf(err), HintOf(err), CodeOf(err), RetryAfterOf(err), err)
	}
}

func TestAddingDetailLeavesASharedErrorAlone(t *testing.T) {
	shared := Denied.Errorf("no")
	_, _, _ = shared.Hint("hint"), shared.Code(Forbidden), shared.RetryAfter(time.Second)
	if HintOf(shared) != "" || CodeOf(shared) != "" || RetryAfterOf(shared) != 0 {
		t.Errorf("it became %#v", shared)
	}
}
