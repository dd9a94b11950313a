package agent

import (
	"context"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/span"
)

const (
	// A clock may be off by as much as the Hub backdates what it signs.
	tolerableSkew = time.Hour
	notableSkew   = time.Minute
)

func (d *doctor) testFiles() {
	before := len(d.findings)
	if d.idErr != nil && fault.KindOf(d.idErr) != fault.Trust {
		d.fail(message.FilesCheck, d.idErr)
	}
	for _, flaw := range d.Flaws {
		d.fail(message.FilesCheck, flaw)
	}
	if d.Unfinished {
		d.warn(message.FilesCheck, fault.LocalState.Errorf("a new identity is safely stored, but not yet in its four files").
			Hint("`scout run` finishes that by itself; if this stays, check the disk"))
	}
	for _, w := range d.Service.Warnings {
		switch {
		case w.Code == IdentityNotStored && len(d.findings) == before:
			d.fail(message.FilesCheck, w.Err())
		case w.Code == IdentityNotStored, w.Code == IdentityRestored:
			d.warn(message.FilesCheck, w.Err())
		}
	}
	if len(d.findings) == before {
		d.pass(message.FilesCheck, "%s is readable, with the right modes and owner", d.cfg.DataDir)
	}
}

func (d *doctor) testKey(ctx context.Context) {
	if d.Stored.Cert == nil {
		d.skip(message.KeyStoreCheck, needsFiles)
		return
	}
	key := newHostKey(d.cfg, d.Stored, d.monitor)
	if d.id != nil {
		key = d.id.key // so that later tests do not open it again
	}
	err := key.checkFile(ctx)
	if err == nil {
		err = key.open(ctx)
	}
	if d.signs = err == nil; !d.signs {
		d.fail(message.KeyStoreCheck, err)
		return
	}
	location, _ := d.cfg.Keys.Locate(d.Stored.Key) // it has just been opened
	d.pass(message.KeyStoreCheck, "the %s key signs, and matches the certificate", location.Kind)
}

// testClock has later tests use the Hub's time if this clock is wrong, so that the fault shows once.
func (d *doctor) testClock() {
	const fix = "set the clock (`timedatectl set-ntp true`); if this one is right, set the Hub's"
	local, skew := d.cfg.Now, d.hub.skew
	now, direction := local(), "ahead of"
	if skew < 0 {
		direction = "behind"
	}
	off := fault.Trust.Errorf("this clock is %s %s the Hub's\n  this clock: %s\n  the Hub's:  %s",
		span.Span(skew.Abs().Round(time.Minute)), direction, stamp(now), stamp(now.Add(-skew))).Hint(fix)
	switch cert := d.Stored.Cert; {
	case d.hub.info.Time.IsZero() && cert != nil && now.Before(cert.NotBefore):
		d.fail(message.ClockCheck, fault.Trust.Errorf("this clock says %s, and the certificate was issued later, at %s", stamp(now), stamp(cert.NotBefore)).Hint(fix))
	case d.hub.info.Time.IsZero():
		d.skip(message.ClockCheck, "it says "+stamp(now)+", and the Hub's could not be read")
	case skew.Abs() > tolerableSkew:
		d.fail(message.ClockCheck, fault.Trust.Errorf("%w\nthe checks below go by the Hub's clock", off))
		d.cfg.Now = func() time.Time { return local().Add(-skew) }
	case skew.Abs() > notableSkew:
		d.warn(message.ClockCheck, off)
	default:
		d.pass(message.ClockCheck, "within a minute of the Hub's")
	}
}

func (d *doctor) testCertificate() {
	if d.Stored.Cert == nil {
		d.skip(message.CertificateCheck, needsFiles)
		return
	}
	cert := d.Stored.Cert
	segmentErr := checkSegment(d.cfg.Profile.Segment, identity.URIOf(cert))
	if segmentErr != nil {
		d.fail(message.CertificateCheck, segmentErr)
	}
	switch _, err := checkDates(cert, d.cfg.Now()); {
	case err == nil && segmentErr != nil:
	case err == nil:
		d.pass(message.CertificateCheck, "valid until %s, rotates after %s", stamp(cert.NotAfter), stamp(rotateAfter(cert)))
	case pki.ValidityOf(cert).Covers(d.cfg.Now()):
		d.warn(message.CertificateCheck, err)
	default:
		d.fail(message.CertificateCheck, err)
	}
}

func (d *doctor) testPins() {
	switch {
	case fault.KindOf(d.idErr) == fault.Trust:
		d.fail(message.PinsCheck, d.idErr)
	case d.id == nil:
		d.skip(message.PinsCheck, needsFiles)
	case d.id.State.CA.IsZero():
		d.warn(message.PinsCheck, errNoPins.Hint("`scout rotate` stores them"))
	default:
		d.pass(message.PinsCheck, "ca.crt is the pinned CA, %s", pki.CertificateFingerprint(d.id.Chain.CA()))
	}
}

func (d *doctor) testPolicy() {
	if d.id == nil {
		d.skip(message.PolicyCheck, needsIdentity)
		return
	}
	const fetch = "`scout run` fetches a new one as soon as it reaches the enroll port; `scout rotate` does it now"
	now, inForce, behind := d.cfg.Now(), d.id.policy, d.id.checkPolicyVersion(d.hub.info.PolicyVersion)
	switch err := d.id.permitsNATS(now); {
	case d.id.State.Policy != "" && !now.Before(inForce.ExpiresAt):
		d.fail(message.PolicyCheck, fault.Trust.Errorf("the policy expired at %s, and this clock says %s", stamp(inForce.ExpiresAt), stamp(now)).Hint(fetch))
	case err != nil:
		d.fail(message.PolicyCheck, err)
	case behind != nil:
		d.warn(message.PolicyCheck, behind)
	case d.id.policyStale(now):
		d.warn(message.PolicyCheck, fault.Trust.Errorf("the policy has not been renewed since %s, and expires at %s", stamp(inForce.IssuedAt), stamp(inForce.ExpiresAt)).Hint(fetch))
	default:
		d.pass(message.PolicyCheck, "version %d accepts the Hub, until %s", inForce.Version, stamp(inForce.ExpiresAt))
	}
}

func (d *doctor) testExport() {
	switch {
	case d.ExportDir == "":
	case d.id == nil:
		d.skip(message.ExportCheck, needsIdentity)
	case d.ExportFault != nil:
		d.fail(message.ExportCheck, d.ExportFault)
	default:
		d.pass(message.ExportCheck, "%s holds the present identity", d.ExportDir)
	}
}

// testService adds what only a running Scout knows: how its rotations and writes have gone.
func (d *doctor) testService() {
	before := len(d.findings)
	for _, w := range d.Service.Warnings {
		switch w.Code {
		case RotationFailed, StorageFailed, CleanupFailed, ExportFailed, exportBundleFailed, exportBundleStale, NotEnrolled:
			d.fail(message.ServiceCheck, w.Err())
		case PolicyRefused, PolicyBehind, RevocationUnknown, NotConnected, Revoked:
			d.warn(message.ServiceCheck, w.Err())
		}
	}
	switch {
	case d.ServiceFault != nil:
		d.fail(message.ServiceCheck, d.ServiceFault)
	case !d.Service.Running:
		d.warn(message.ServiceCheck, fault.Unreachable.Errorf("`scout run` is not running, so nothing renews the certificate").Hint("start it: `systemctl start scout`"))
	case len(d.findings) > before:
	case d.Service.Connected:
		d.pass(message.ServiceCheck, "`scout run` is running and connected")
	default:
		d.pass(message.ServiceCheck, "`scout run` is running, and connecting")
	}
}
