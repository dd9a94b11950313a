package problem

import (
	"encoding/json"
	"fmt"
	"io"
	"mime"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
)

const (
	maxDocument = 64 << 10
	maxQuote    = 2000
	// maxWait keeps an absurd Retry-After from stalling a host.
	maxWait = time.Hour
)

var validCode = regexp.MustCompile(`^[a-z0-9_]{1,64}$`)

// Read returns the error that a reply stands for, or nil if its status is 2xx.
// The caller closes the body.
func Read(resp *http.Response) error {
	if resp.StatusCode/100 == 2 {
		return nil
	}
	doc, fromHub := readDocument(resp)
	kind := kindOfStatus(resp.StatusCode, fromHub)
	err := kind.Errorf("%s", quote(doc.Detail)).Hint("%s", quote(doc.Hint)).Code(doc.Code)
	if !fromHub || kind == fault.Trust {
		err = notFromHub(resp, kind)
	}
	if kind == fault.Unreachable {
		return err.RetryAfter(retryAfter(resp.Header.Get("Retry-After")))
	}
	return err
}

func readDocument(resp *http.Response) (doc document, fromHub bool) {
	if media, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); media != mediaType {
		return document{}, false
	}
	err := json.NewDecoder(io.LimitReader(resp.Body, maxDocument)).Decode(&doc)
	return doc, err == nil && doc.Detail != "" && validCode.MatchString(string(doc.Code))
}

func kindOfStatus(status int, fromHub bool) fault.Kind {
	switch status {
	case http.StatusUnauthorized, http.StatusForbidden:
		return fault.Denied
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return fault.Unreachable
	case http.StatusUpgradeRequired:
		return fault.Transport
	case http.StatusBadRequest, http.StatusNotFound, http.StatusConflict, http.StatusRequestEntityTooLarge:
		if fromHub {
			return fault.Usage
		}
	case http.StatusInternalServerError:
		if fromHub {
			return fault.Internal
		}
	}
	if status/100 == 3 {
		return fault.Trust
	}
	return fault.Protocol
}

// notFromHub is the error for a reply that no Hub would send.
func notFromHub(resp *http.Response, kind fault.Kind) *fault.Error {
	status := strings.TrimSpace(fmt.Sprintf("%d %s", resp.StatusCode, http.StatusText(resp.StatusCode)))
	err := kind.Errorf("the server answered %s", status)
	switch kind {
	case fault.Trust:
		return kind.Errorf("the server answered with a redirect to %q, which is never followed", clip(resp.Header.Get("Location"))).
			Hint("a Hub does not redirect: check the URL, and that any load balancer passes TCP through")
	case fault.Unreachable:
		return err.Hint("try again shortly; if it lasts, check the Hub and any load balancer before it")
	case fault.Transport:
		return err.Hint("this port speaks TLS: use an https:// URL")
	default:
		return err.Hint("that is not how a Hub answers: check the URL and its port")
	}
}

// quote makes a peer's text safe to print. It indents later lines, so that none looks like ours.
func quote(peer string) string {
	lines := strings.Split(clip(peer), "\n")
	for i, line := range lines {
		lines[i] = text.Printable(line)
		if i > 0 && !strings.HasPrefix(line, "  ") {
			lines[i] = "  " + lines[i]
		}
	}
	return strings.Join(lines, "\n")
}

func clip(peer string) string {
	if len(peer) <= maxQuote {
		return peer
	}
	return strings.ToValidUTF8(peer[:maxQuote], "") + "…"
}

// retryAfter reads only the form in seconds: a date would depend on two clocks agreeing.
func retryAfter(header string) time.Duration {
	seconds, _ := strconv.ParseUint(header, 10, 32)
	return min(time.Duration(seconds)*time.Second, maxWait)
}
