// Package localweb holds what the setup page and the console share: their look, and the guards of a page that
// is served on loopback.
package localweb

import (
	"crypto/sha256"
	"crypto/subtle"
	_ "embed" // for the look
	"encoding/base64"
	"html/template"
	"net/http"
	"net/netip"
	"net/url"
	"strings"

	"cyphers.example/scout/domain/fault"
)

// ParseAddr reads an address to listen on, and reports whether it is a loopback address with a port.
func ParseAddr(text string) (netip.AddrPort, bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	if port, ok := strings.CutPrefix(text, "localhost:"); ok {
		text = "127.0.0.1:" + port
	}
	addr, err := netip.ParseAddrPort(text)
	return addr, err == nil && addr.Addr().IsLoopback()
}

// Foreign says why a request is another site's. It is empty for one that is not.
func Foreign(r *http.Request) string {
	// Any port is taken, since an SSH tunnel may end at another.
	host := (&url.URL{Host: r.Host}).Hostname()
	addr, _ := netip.ParseAddr(host)
	switch origin := r.Header.Get("Origin"); {
	case !addr.IsLoopback() && !strings.EqualFold(host, "localhost"):
		// This stops DNS rebinding, by which another site points its own name at this address.
		return "This page answers only to a loopback name"
	case origin != "" && origin != "http://"+r.Host:
		return "Another site sent this request"
	}
	return ""
}

// Matches compares a secret in constant time.
func Matches(given, secret string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(secret)) == 1
}

var (
	//go:embed look.css
	sharedStyle string
	//go:embed copy.js
	sharedScript string
)

// Look is a site's style and script. Both are inline, so a page needs no second request.
type Look struct{ style, script, policy string }

// NewLook adds a site's own style and script to the shared ones.
func NewLook(style, script string) Look {
	l := Look{style: sharedStyle + style, script: sharedScript + script}
	l.policy = "default-src 'none'; style-src " + hashSource(l.style) + "; script-src " + hashSource(l.script) +
		"; img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
	return l
}

func hashSource(inline string) string {
	sum := sha256.Sum256([]byte(inline))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// Funcs gives templates the functions style and script.
func (l Look) Funcs() template.FuncMap {
	return template.FuncMap{
		"style":  func() template.CSS { return template.CSS(l.style) },
		"script": func() template.JS { return template.JS(l.script) },
	}
}

// SetHeaders marks a reply as a page that is not stored or framed, and loads nothing from elsewhere.
func (l Look) SetHeaders(w http.ResponseWriter) {
	header := w.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", l.policy)
	header.Set("Cache-Control", "no-store")
	// Under no-referrer a browser would send "Origin: null" with a form.
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
}

// Problem is an error as a page shows it.
type Problem struct{ Message, Hint string }

// ProblemOf is nil for no error.
func ProblemOf(err error) *Problem {
	if err == nil {
		return nil
	}
	return &Problem{Message: Sentence(err.Error()), Hint: Sentence(fault.HintOf(err))}
}

// Sentence turns a message that was written for a terminal into a sentence.
func Sentence(words string) string {
	if words == "" {
		return ""
	}
	if 'a' <= words[0] && words[0] <= 'z' {
		words = strings.ToUpper(words[:1]) + words[1:]
	}
	return strings.TrimSuffix(strings.ReplaceAll(words, "`", ""), ".") + "."
}
