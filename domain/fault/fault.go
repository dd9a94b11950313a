// Package fault gives errors a kind, which is also the exit code, and a hint for the person
// who must fix them.
package fault

import (
	"errors"
	"fmt"
	"time"
)

// Kind classifies an error. Its value is the programs' exit code.
type Kind int

// The kinds, in the order of their exit codes.
const (
	Internal    Kind = iota + 1 // a bug, or something nobody foresaw
	Usage                       // a bad flag, config or request
	Unreachable                 // refused, timed out, or told to try later
	Transport                   // TLS against a plain port, or the reverse
	Trust                       // wrong pin, chain, role, signer or clock
	Protocol                    // a failed handshake or a malformed reply
	Denied                      // the token, certificate or password was refused
	KeyStore                    // the key's device is missing or says no
	LocalState                  // the data directory is locked, damaged or full
)

// Error is an error with a kind. Its methods return copies, so one can be shared.
type Error struct {
	kind       Kind
	cause      error
	hint       string
	code       Code
	retryAfter time.Duration
}

// Errorf makes an error of this kind. It wraps with %w as fmt.Errorf does.
func (k Kind) Errorf(format string, args ...any) *Error {
	return &Error{kind: k, cause: fmt.Errorf(format, args...)}
}

func (e *Error) Error() string { return e.cause.Error() }
func (e *Error) Unwrap() error { return e.cause }

// Hint adds what to do about the error.
func (e *Error) Hint(format string, args ...any) *Error {
	hinted := *e
	hinted.hint = fmt.Sprintf(format, args...)
	return &hinted
}

// Code adds the stable name under which the error crosses the wire.
func (e *Error) Code(code Code) *Error {
	coded := *e
	coded.code = code
	return &coded
}

// RetryAfter adds how long the caller should wait before it tries again.
func (e *Error) RetryAfter(wait time.Duration) *Error {
	delayed := *e
	delayed.retryAfter = wait
	return &delayed
}

// KindOf returns the outermost kind in err's chain: Internal if it has none, 0 for nil.
func KindOf(err error) Kind {
	if err == nil {
		return 0
	}
	return max(outermost(err, func(e *Error) Kind { return e.kind }), Internal)
}

// HintOf returns the outermost hint in err's chain, if any.
func HintOf(err error) string {
	return outermost(err, func(e *Error) string { return e.hint })
}

// CodeOf returns the outermost code in err's chain, if any.
func CodeOf(err error) Code {
	return outermost(err, func(e *Error) Code { return e.code })
}

// IsRevoked reports whether err is a Hub's word that the agent or its certificate is revoked.
func IsRevoked(err error) bool {
	code := CodeOf(err)
	return code == AgentRevoked || code == CertificateRevoked
}

// RetryAfterOf returns the wait that err asks for, if any.
func RetryAfterOf(err error) time.Duration {
	return outermost(err, func(e *Error) time.Duration { return e.retryAfter })
}

func outermost[T comparable](err error, field func(*Error) T) T {
	var none T
	for {
		e, ok := errors.AsType[*Error](err)
		if !ok {
			return none
		}
		if value := field(e); value != none {
			return value
		}
		err = e.cause
	}
}
