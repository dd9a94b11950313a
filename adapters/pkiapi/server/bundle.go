package server

import (
	"net/http"
	"net/url"
	"strings"

	"cyphers.example/scout/adapters/internal/problem"
	"cyphers.example/scout/domain/workload"
)

// bundleFormat is the format at a path, or empty. The files are also below the issuer's own path,
// so that a proxy need not rewrite it.
func (h handler) bundleFormat(path string) workload.Format {
	var prefix string
	if issuer, err := url.Parse(h.authority.TokenIssuer()); err == nil {
		prefix = strings.TrimSuffix(issuer.Path, "/")
	}
	for _, format := range workload.Formats() {
		if path == format.Path() || path == prefix+format.Path() {
			return format
		}
	}
	return ""
}

func (h handler) serveBundle(w http.ResponseWriter, r *http.Request, format workload.Format) {
	var body []byte
	published, err := h.authority.PublishedBundle()
	if err == nil {
		body, err = published.Encode(format)
	}
	switch {
	case err != nil:
		problem.Write(w, r, err)
	case format == workload.PEM:
		reply(w, "application/x-pem-file", body)
	default:
		reply(w, "application/json", body)
	}
}
