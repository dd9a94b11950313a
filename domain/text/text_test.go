package text

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEveryWayOfSavingReadsTheSame(t *testing.T) {
	for _, saved := range []string{"aü", "\xef\xbb\xbfaü", "\xff\xfea\x00\xfc\x00", "\xfe\xff\x00a\x00\xfc"} {
		if got := string(Decode([]byte(saved))); got != "aü" {
			t.Errorf("%q: got %q", saved, got)
		}
	}
}

func TestOnlyWhatActsOnATerminalIsSpelledOut(t *testing.T) {
	for typed, want := range map[string]string{
		`büro_drucker 2 東京 'a' "b" \c`:   `büro_drucker 2 東京 'a' "b" \c`,
		"a\x1b[2J\r\n\u009b\u202e\u2028": `a\x1b[2J\r\n\u009b\u202e\u2028`,
	} {
		if got := Printable(typed); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzAnyFileBecomesPrintable(f *testing.F) {
	for _, seed := range []string{"", "a\x00\x7f\x9b", "\xff\xfe\x00\xd8a", "\xef\xbb"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		got := Printable(string(Decode(content)))
		if !utf8.ValidString(got) || strings.ContainsFunc(got, unicode.IsControl) || Printable(got) != got {
			t.Errorf("%q became %q", content, got)
		}
	})
}
