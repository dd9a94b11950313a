package console

import (
	"crypto/rand"
	"embed"
	"fmt"
	"html/template"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"cyphers.example/scout/adapters/internal/localweb"
	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/lineage"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/domain/text"
)

var (
	//go:embed assets/*.html
	sources embed.FS
	//go:embed assets/console.css
	style string
	//go:embed assets/console.js
	script string

	look = localweb.NewLook(style, script)
)

func parsePages(root string) *template.Template {
	return template.Must(template.New("").Funcs(look.Funcs()).Funcs(template.FuncMap{
		// url takes a path, and then names and values for its query.
		"url": func(path string, pairs ...any) string {
			query := url.Values{}
			for pair := range slices.Chunk(pairs, 2) {
				query.Add(fmt.Sprint(pair[0]), fmt.Sprint(pair[1]))
			}
			return root + withQuery(path, query)
		},
		"plain":   func(value any) string { return text.Printable(fmt.Sprint(value)) },
		"lines":   text.PrintableLines,
		"words":   func(flag lineage.Flag) string { return strings.ReplaceAll(string(flag), "_", " ") },
		"refusal": func(action audit.Action) bool { return strings.HasSuffix(string(action), ".refuse") },
		"brief":   func(detail string) string { return longHash.ReplaceAllString(text.Printable(detail), "$1…") },
		"hint":    fault.HintOf,
		"prose":   prose,
		"number":  number,
		"counted": counted,
		"percent": func(part, whole int) string { return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(max(whole, 1))) },
		"ago":     func(t time.Time) string { return span.Relative(t, time.Now()) },
		"utc":     func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"once":    rand.Text,
	}).ParseFS(sources, "assets/*.html"))
}

func withQuery(path string, query url.Values) string {
	return strings.TrimSuffix(path+"?"+query.Encode(), "?")
}

// plainCommand has nothing that a shell would read as a quote, so that no text changes its meaning without the backquotes.
var plainCommand = regexp.MustCompile("`([\\w ./=:,-]+)`")

// prose turns one of our messages for a terminal into a sentence, with its commands set apart.
func prose(words string) template.HTML {
	if words == "" {
		return ""
	}
	if 'a' <= words[0] && words[0] <= 'z' {
		words = strings.ToUpper(words[:1]) + words[1:]
	}
	escaped := template.HTMLEscapeString(text.PrintableLines(strings.TrimSuffix(words, ".") + "."))
	return template.HTML(plainCommand.ReplaceAllString(escaped, "<code>$1</code>"))
}

var longHash = regexp.MustCompile(`\b(sha256:[0-9a-f]{12})[0-9a-f]{52}\b`)

func number(n int) string { return message.NewPrinter(language.English).Sprint(n) }

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}
