package cli

import (
	"bufio"
	"fmt"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Indentation and padding may add this much to what is printed. A host chooses how deep its JSON is and how wide
// its text, and could otherwise multiply the output by hundreds.
const (
	whitespacePerByte = 3
	freeWhitespace    = 16 << 10
)

func whitespaceBudget(size int) int { return whitespacePerByte*size + freeWhitespace }

// gap is a place where indented JSON has whitespace.
type gap struct {
	at int
	// depth is that of the enclosing object or array, from 1.
	depth int
	// level is how far the next line is indented, or afterColon.
	level int
}

const afterColon = -1

// gaps takes JSON that is valid and compact.
func gaps(compact []byte) iter.Seq[gap] {
	return func(yield func(gap) bool) {
		for i, depth, more := 0, 0, true; i < len(compact) && more; i++ {
			switch compact[i] {
			case '"':
				for i++; compact[i] != '"'; i++ {
					if compact[i] == '\\' {
						i++
					}
				}
			case '{', '[':
				if next := compact[i+1]; next == '}' || next == ']' {
					i++
					continue
				}
				depth++
				more = yield(gap{i + 1, depth, depth})
			case ',':
				more = yield(gap{i + 1, depth, depth})
			case ':':
				more = yield(gap{i + 1, depth, afterColon})
			case '}', ']':
				more = yield(gap{i, depth, depth - 1})
				depth--
			}
		}
	}
}

// affordableDepth is how deep the JSON can be indented within the budget.
func affordableDepth(compact []byte) int {
	var costs []int // by depth
	for g := range gaps(compact) {
		if g.depth > len(costs) {
			costs = append(costs, 0)
		}
		costs[g.depth-1] += 1 + 2*max(g.level, 0)
	}
	left := whitespaceBudget(len(compact))
	for depth, cost := range costs {
		if left -= cost; left < 0 {
			return depth
		}
	}
	return len(costs)
}

// indent writes what json.Indent would, except that values beyond the affordable depth stay on one line. The
// caller's Flush reports any error.
func indent(out *bufio.Writer, compact []byte, margin string) {
	deepest, written := affordableDepth(compact), 0
	newLine := "\n" + margin + strings.Repeat("  ", deepest)
	for g := range gaps(compact) {
		if g.depth > deepest {
			continue
		}
		writeEscaped(out, compact[written:g.at])
		if written = g.at; g.level == afterColon {
			_ = out.WriteByte(' ')
		} else {
			_, _ = out.WriteString(newLine[:1+len(margin)+2*g.level])
		}
	}
	writeEscaped(out, compact[written:])
}

// writeEscaped escapes what package json does not, and a terminal would act on.
func writeEscaped(out *bufio.Writer, part []byte) {
	for len(part) > 0 {
		r, size := utf8.DecodeRune(part)
		if part = part[size:]; r > '~' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(out, `\u%04x`, r)
		} else {
			_, _ = out.WriteRune(r)
		}
	}
}
