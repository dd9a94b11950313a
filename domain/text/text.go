// Package text turns the bytes of a file that a person saved into UTF-8, and keeps
// text from another machine from acting on a terminal.
package text

import (
	"strconv"
	"strings"
	"unicode"

	encoding "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode returns a file's content as UTF-8. A byte order mark is obeyed and dropped,
// since Notepad and PowerShell write one.
func Decode(content []byte) []byte {
	// Neither decoder can fail: what it cannot read becomes U+FFFD or passes through.
	decoded, _, _ := transform.Bytes(encoding.BOMOverride(transform.Nop), content)
	return decoded
}

// Printable spells out control and direction characters, and leaves all else as typed.
func Printable(s string) string {
	var safe strings.Builder
	for _, r := range s {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}

// PrintableLines is Printable, but keeps line breaks.
func PrintableLines(s string) string {
	lines := strings.Split(s, "\n")
	for i, line := range lines {
		lines[i] = Printable(line)
	}
	return strings.Join(lines, "\n")
}
