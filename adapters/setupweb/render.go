package setupweb

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"html/template"
	"log/slog"
	"net/http"
	"strings"

	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/domain/fault"
)

var (
	//go:embed assets/*.html
	sources embed.FS
	//go:embed assets/page.css
	style string
	//go:embed assets/page.js
	script string

	pages = template.Must(template.New("").Funcs(template.FuncMap{
		"style":  func() template.CSS { return template.CSS(style) },
		"script": func() template.JS { return template.JS(script) },
	}).ParseFS(sources, "assets/*.html"))

	// The style and the script are inline, since the port closes right after the last page.
	contentPolicy = "default-src 'none'; style-src " + hashSource(style) + "; script-src " + hashSource(script) +
		"; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

func hashSource(inline string) string {
	sum := sha256.Sum256([]byte(inline))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// problem is an error as a page shows it.
type problem struct{ Message, Hint string }

func problemOf(err error) *problem {
	if err == nil {
		return nil
	}
	return &problem{Message: sentence(err.Error()), Hint: sentence(fault.HintOf(err))}
}

// sentence turns an error message, written for a terminal, into a sentence.
func sentence(words string) string {
	if words == "" {
		return ""
	}
	if 'a' <= words[0] && words[0] <= 'z' {
		words = strings.ToUpper(words[:1]) + words[1:]
	}
	return strings.TrimSuffix(strings.ReplaceAll(words, "`", ""), ".") + "."
}

type result struct {
	setup.Outcome
	Steps    []Step
	Repeated bool
}

func refuse(w http.ResponseWriter, status int, message, hint string) {
	render(w, status, "refusal", problem{message, hint})
}

func render[T *form | result | problem](w http.ResponseWriter, status int, page string, data T) {
	header := w.Header()
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("Cache-Control", "no-store")
	// Under no-referrer a browser would send "Origin: null" with the form.
	header.Set("Referrer-Policy", "same-origin")
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Cross-Origin-Opener-Policy", "same-origin")
	w.WriteHeader(status)
	if err := pages.ExecuteTemplate(w, page, data); err != nil {
		slog.Warn("could not send the setup page", "error", err)
	}
}
