package console

import (
	"html/template"
	"testing"
)

func TestProseSetsOnlyPlainCommandsApart(t *testing.T) {
	for words, want := range map[string]template.HTML{
		"run `scout-hub login --profile a`": "Run <code>scout-hub login --profile a</code>.",
		"<b>`<i>`\u202e":                    "&lt;b&gt;`&lt;i&gt;`\\u202e.",
		// Without its backquote, the backslash would free the semicolon.
		"`set a\\`\\;id`": "`set a\\`\\;id`.",
	} {
		if got := prose(words); got != want {
			t.Errorf("%q became %q", words, got)
		}
	}
}
