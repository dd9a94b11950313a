// Package problem carries errors and JSON bodies over HTTP. It is the one place where
// a fault becomes a status and an application/problem+json reply, and back.
package problem

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"math"
	"net/http"
	"regexp"
	"strconv"
	"time"

	"cyphers.example/scout/domain/fault"
)

const (
	mediaType       = "application/problem+json"
	requestIDHeader = "X-Request-Id"
	defaultWait     = 5 * time.Second

	internalCode fault.Code = "internal"
)

// document is an RFC 9457 problem with two members of our own.
type document struct {
	Type   string     `json:"type"`
	Title  string     `json:"title"`
	Status int        `json:"status"`
	Detail string     `json:"detail"`
	Code   fault.Code `json:"code"`
	Hint   string     `json:"hint,omitempty"`
}

var (
	validRequestID = regexp.MustCompile(`^[!-~]{1,128}$`)

	statusOfCode = map[fault.Code]int{
		fault.Malformed:           http.StatusBadRequest,
		fault.Unauthenticated:     http.StatusUnauthorized,
		fault.TokenUnknown:        http.StatusUnauthorized,
		fault.Forbidden:           http.StatusForbidden,
		fault.NotFound:            http.StatusNotFound,
		fault.Conflict:            http.StatusConflict,
		fault.TooLarge:            http.StatusRequestEntityTooLarge,
		fault.TLSRequired:         http.StatusUpgradeRequired,
		fault.Throttled:           http.StatusTooManyRequests,
		fault.TooManyCertificates: http.StatusTooManyRequests,
		fault.Unavailable:         http.StatusServiceUnavailable,
	}
)

// Write answers a request with err. The server's own failures go to the log, and the
// client learns only that there was one.
func Write(w http.ResponseWriter, r *http.Request, err error) {
	doc, private := describe(err)
	doc.Type, doc.Title = "about:blank", http.StatusText(doc.Status)

	header := w.Header()
	if id := r.Header.Get(requestIDHeader); validRequestID.MatchString(id) {
		header.Set(requestIDHeader, id)
	}
	if private && r.Context().Err() == nil {
		slog.Error("request failed", "method", r.Method, "path", r.URL.Path, "from", r.RemoteAddr,
			"request_id", header.Get(requestIDHeader), "error", err, "hint", fault.HintOf(err))
	}
	if doc.Status == http.StatusTooManyRequests || doc.Status == http.StatusServiceUnavailable {
		wait := cmp.Or(fault.RetryAfterOf(err), defaultWait)
		header.Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
	}
	body, _ := json.Marshal(doc) // strings and a number always encode
	send(w, doc.Status, mediaType, body)
}

// describe returns what the client is told, and whether the cause is withheld.
func describe(err error) (doc document, private bool) {
	const seeLog = "the Hub's log has the cause"
	code := fault.CodeOf(err)
	switch fault.KindOf(err) {
	case fault.Usage, fault.Trust, fault.Protocol, fault.Transport:
		return public(err, cmp.Or(code, fault.Malformed), http.StatusBadRequest), false
	case fault.Denied:
		return public(err, cmp.Or(code, fault.Forbidden), http.StatusForbidden), false
	case fault.Unreachable:
		// An error without a code was not written for clients, and may name internal hosts.
		if code != "" {
			return public(err, code, http.StatusServiceUnavailable), false
		}
		fallthrough
	case fault.KeyStore, fault.LocalState:
		return document{
			Status: http.StatusServiceUnavailable, Code: fault.Unavailable,
			Detail: "the Hub cannot do this right now", Hint: "try again shortly; " + seeLog,
		}, true
	default:
		return document{
			Status: http.StatusInternalServerError, Code: internalCode,
			Detail: "the Hub met an internal error", Hint: seeLog,
		}, true
	}
}

func public(err error, code fault.Code, statusOfKind int) document {
	return document{
		Status: cmp.Or(statusOfCode[code], statusOfKind), Code: code,
		Detail: err.Error(), Hint: fault.HintOf(err),
	}
}
