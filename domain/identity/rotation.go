package identity

import (
	"time"

	"cyphers.example/scout/domain/span"
)

// Validity is the time in which a certificate is valid.
type Validity struct{ NotBefore, NotAfter time.Time }

// Life is the whole length of the validity, backdating included.
func (v Validity) Life() time.Duration { return v.NotAfter.Sub(v.NotBefore) }

// Covers reports whether the certificate is valid at a time.
func (v Validity) Covers(now time.Time) bool {
	return !now.Before(v.NotBefore) && !now.After(v.NotAfter)
}

// Window is how long before expiry a certificate is replaced. The cap at half its
// life keeps a short-lived certificate from being due the moment it is issued.
func (v Validity) Window() time.Duration {
	life := v.Life()
	return min(max(life/4, 7*span.Day), 30*span.Day, life/2)
}

// Due reports whether the certificate is in its window, or not valid at all.
func (v Validity) Due(now time.Time) bool {
	return now.Before(v.NotBefore) || !now.Before(v.NotAfter.Add(-v.Window()))
}

// CheckInterval leaves room for several tries within the window. The floor keeps a
// certificate that an expiring CA has cut short from causing a busy loop.
func (v Validity) CheckInterval() time.Duration {
	return max(min(6*time.Hour, v.Window()/4), time.Second)
}

// RotateAfter is the window's start plus a part of one check interval, so that hosts
// that enrolled together do not rotate together. The part is in [0, 1).
func (v Validity) RotateAfter(part float64) time.Time {
	return v.NotAfter.Add(-v.Window() + time.Duration(part*float64(v.CheckInterval())))
}
