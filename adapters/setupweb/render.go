package setupweb

import (
	"embed"
	"html/template"
	"log/slog"
	"net/http"
	"strings"

	"cyphers.example/scout/adapters/internal/localweb"
)

var (
	//go:embed assets/*.html
	sources embed.FS
	//go:embed assets/page.css
	style string

	look  = localweb.NewLook(style, "")
	pages = template.Must(template.New("").Funcs(look.Funcs()).Funcs(template.FuncMap{"split": strings.Split}).ParseFS(sources, "assets/*.html"))
)

func refuse(w http.ResponseWriter, status int, message, hint string) {
	render(w, status, "refusal", localweb.Problem{Message: message, Hint: hint})
}

func render[T *form | result | localweb.Problem](w http.ResponseWriter, status int, page string, data T) {
	look.SetHeaders(w)
	w.WriteHeader(status)
	if err := pages.ExecuteTemplate(w, page, data); err != nil {
		slog.Warn("could not send the setup page", "error", err)
	}
}
