package exportdir

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/hosttrust"
	"cyphers.example/scout/ports"
)

// trustLink switches bundle.pem and crl.pem as one. It is apart from current, so that a new CRL touches none of the
// identity's files, and a release that knows only those leaves these two alone.
const trustLink = ".trust"

var _ ports.HostTrustExport = Dir{}

// trust is the directory as it holds the bundle and the CRLs.
func (d Dir) trust() Dir {
	if d.link, d.prefix = trustLink, trustLink+"-"; !d.ReloadOnBundle {
		d.Reload = Command{}
	}
	return d
}

// WriteTrust implements ports.HostTrustExport.
func (d Dir) WriteTrust(trust hosttrust.Trust) error {
	return d.trust().writeTrustThen(trust, func(*os.Root) error { return nil })
}

// InstallTrust implements ports.HostTrustExport.
func (d Dir) InstallTrust(ctx context.Context, trust hosttrust.Trust) error {
	d = d.trust()
	return d.writeTrustThen(trust, func(root *os.Root) error { return d.reloadOnce(ctx, root) })
}

func (d Dir) writeTrustThen(trust hosttrust.Trust, then func(*os.Root) error) error {
	if trust.IsZero() {
		return d.erase(trustLink, anchorsFile, revokedFile)
	}
	// A directory that is refused for the identity is not Scout's to write in.
	if err := cmp.Or(d.identity().Check(), d.checkNamesAreOurs([]string{trustLink})); err != nil {
		return err
	}
	root, err := d.open(true)
	if err != nil {
		return d.explain("create", err)
	}
	defer root.Close()
	bundle, crls := trust.PEM()
	// This makes no link where a name is taken.
	if err := d.switchTo(root, []file{{anchorsFile, bundle, 0o644, noGroup}, {revokedFile, crls, 0o644, noGroup}}); err != nil {
		return d.explain("write to", err)
	}
	return cmp.Or(then(root), d.checkNotForeign(root, anchorsFile), d.checkNotForeign(root, revokedFile))
}

func (d Dir) identity() Dir {
	d.link, d.prefix = "", ""
	return d
}

func (d Dir) checkNotForeign(root *os.Root, name string) error {
	if _, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) || d.isOurs(name) {
		return nil
	}
	return fault.LocalState.Errorf("%s in %s is not Scout's, so Scout leaves it alone and does not keep it current", name, d.Path).
		Hint("move it away, and Scout puts its own there")
}
