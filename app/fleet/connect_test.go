package fleet

import (
	"context"
	"crypto/x509"
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"cyphers.example/scout/adapters/sqlstore"
	"cyphers.example/scout/domain/account"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/test/rig/forge"
)

// removedMeanwhile removes each user just after checking the password.
type removedMeanwhile struct{}

func (removedMeanwhile) Holds(account.Login) bool { return false }
func (removedMeanwhile) Login(context.Context, string, string, netip.Addr) (account.Login, error) {
	return account.Login{Name: "alice"}, nil
}

func TestAUserWhoIsRemovedDuringTheLoginStaysOut(t *testing.T) {
	s := New(Config{Users: removedMeanwhile{}})
	err := s.AuthenticateUser(t.Context(), IncomingConn{Connection: &switchable{}}, "alice", "password")
	if fault.KindOf(err) != fault.Denied || len(s.connections.open()) > 0 {
		t.Errorf("got %v, with %d connections listed", err, len(s.connections.open()))
	}
}

type oneCA struct {
	Authority
	ca *x509.Certificate
}

func (a oneCA) Accepted() []*x509.Certificate { return []*x509.Certificate{a.ca} }

func TestRetiringACACutsItsScoutsAlone(t *testing.T) {
	store, err := sqlstore.Open(t.Context(), filepath.Join(t.TempDir(), "hub.db"))
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	current, retired := forge.Root(t, "current").Cert, forge.Root(t, "retired").Cert
	s := New(Config{Store: store, Authority: oneCA{ca: current}, Now: time.Now})
	var moved, left switchable
	s.connections.put(&moved, connInfo{agent: "moved", ca: pki.CertificateFingerprint(current), notAfter: current.NotAfter})
	s.connections.put(&left, connInfo{agent: "left", ca: pki.CertificateFingerprint(retired), notAfter: current.NotAfter})
	if err := s.Recheck(t.Context()); err != nil || moved.closed || !left.closed {
		t.Errorf("cut on the current CA: %t, on the retired one: %t (%v)", moved.closed, left.closed, err)
	}
}
