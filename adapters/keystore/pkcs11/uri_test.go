package pkcs11

import (
	"testing"

	"cyphers.example/scout/domain/fault"
)

func FuzzAReferenceSurvivesBeingWritten(f *testing.F) {
	f.Add([]byte("pkcs11:token=a;object=ca?module-path=/m.so&pin-source=/pin"))
	f.Add([]byte("\ufeff pkcs11:token=b%C3%BCro 1+1;id=%00%3B;type=private?module-path=/a%26b/%252F.so&pin-source=file:/p%20n\r\n"))
	f.Add([]byte("pkcs11:token=a?pin-value=1"))
	f.Fuzz(func(t *testing.T, ref []byte) {
		u, err := parseRef(ref)
		if err != nil {
			if fault.KindOf(err) != fault.LocalState {
				t.Errorf("wrong kind: %v", err)
			}
			return
		}
		if again, err := parseRef(u.ref()); err != nil || again != u {
			t.Errorf("%q reads back as %q, %v", u, again, err)
		}
		if again, err := parseStore(u.store()); err != nil || again != u.location {
			t.Errorf("%q reads back as %q, %v", u.store(), again.store(), err)
		}
	})
}
