package ca

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

const expiryNotice = 180 * span.Day

// Snapshot is the authority's numbers, for metrics.
type Snapshot struct {
	// SigningFailures counts since the Hub started.
	SigningFailures int64
	// CAExpiry is when the current CA's chain ends.
	CAExpiry time.Time
}

// Snapshot returns the numbers at this moment.
func (a *Authority) Snapshot() Snapshot {
	return Snapshot{SigningFailures: a.failures.Load(), CAExpiry: a.view().current.Chain.NotAfter()}
}

// Ready fails unless the current CA can issue a certificate, and a host would accept this Hub and its policy.
// Anyone may read the reason. Warnings has the details.
func (a *Authority) Ready() error {
	switch v, now := a.view(), a.now(); {
	case !now.Before(v.current.Chain.NotAfter()):
		return errors.New("the CA has expired")
	case !v.current.key.works():
		return errors.New("the CA's key is unavailable")
	case !v.current.leaf.Load().usable(now):
		return errors.New("the Hub has no certificate to serve")
	case !v.policy.content.Current(now):
		return errors.New("the Hub has no current policy")
	}
	return nil
}

// Warnings says what is wrong with this Hub's keys and with what they have signed.
func (a *Authority) Warnings() []message.Warning {
	v, now := a.view(), a.now()
	warnings := []message.Warning{}
	warn := func(code message.WarningCode, hint, format string, args ...any) {
		warnings = append(warnings, message.Warning{Code: code, Message: fmt.Sprintf(format, args...), Hint: hint})
	}
	for _, k := range v.signingKeys() {
		if err := v.keyError(k); errors.Is(err, errNoKeyFile) {
			warn("key_missing", fault.HintOf(err), "%v", err)
		} else if err != nil {
			warn("key_failing", fault.HintOf(err), "%v", err)
		}
	}
	for _, k := range v.keys {
		if k.fileGone.Load() {
			warn("key_missing", "copy that file into the data directory, from a Hub or a backup that has it",
				"%s is gone: this Hub still signs with that key, but cannot after a restart", keyFile(k.id))
		}
	}
	for _, ca := range v.issuers {
		if own := ca.leaf.Load(); own != nil && now.Before(ca.Chain.NotAfter()) && !own.staple.Current(now) {
			warn("staple_stale", "fix the CA's key, and check the clock", "this Hub has no current staple under the CA %s", ca.pin)
		}
		if list := ca.crl.Load(); list != nil && len(list.serials) >= ports.MaxRevocations {
			warn("crl_full", "have other servers ask by OCSP, or replace the CA and retire it; this ends as the certificates expire",
				"the CRL of the CA %s is full, and may leave out older certificates of revoked agents that had very many", ca.pin)
		}
	}
	if !v.policy.content.Current(now) {
		warn("policy_stale", "check the signer's key, the database and every Hub's clock", "the policy is not valid by this Hub's clock")
	}
	const replace = "replace it with `scout-hub ca prepare` and `ca switch`"
	if end := v.current.Chain.NotAfter().UTC(); !now.Before(end) {
		warn("ca_expired", replace, "the CA expired at %s, and issues nothing", end.Format(time.RFC3339))
	} else if end.Sub(now) <= expiryNotice {
		warn("ca_expiring", replace, "the CA expires at %s, and every certificate with it", end.Format(time.RFC3339))
	}
	if ca := v.workloads.CAs.at(Current); ca != nil {
		const replace = "replace it with `scout-hub key prepare workload-ca` and `key switch workload-ca`"
		if end := ca.Chain.NotAfter().UTC(); !now.Before(end) {
			warn("workload_ca_expired", replace, "the workload CA expired at %s, and issues nothing", end.Format(time.RFC3339))
		} else if end.Sub(now) <= expiryNotice {
			warn("workload_ca_expiring", replace, "the workload CA expires at %s, and every workload's certificate with it", end.Format(time.RFC3339))
		}
	}
	return warnings
}

// logWarnings logs each warning when it begins and when it ends.
func (a *Authority) logWarnings() {
	warnings := a.Warnings()
	for _, w := range warnings {
		if !slices.Contains(a.logged, w) {
			slog.Warn(w.Message, "code", w.Code, "hint", w.Hint)
		}
	}
	for _, w := range a.logged {
		if !slices.ContainsFunc(warnings, func(other message.Warning) bool { return other.Code == w.Code }) {
			slog.Info("a warning has ended", "code", w.Code)
		}
	}
	a.logged = warnings
}
