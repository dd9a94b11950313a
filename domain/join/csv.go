package join

import (
	"bytes"
	"encoding/csv"
	"errors"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"cyphers.example/scout/domain/attest"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/identity"
	"cyphers.example/scout/domain/text"
)

const (
	hashColumn, nameColumn, labelColumn = "ek_hash", "name", "label."

	columnsHint = "the first line names the columns: ek_hash, and any of name and label.KEY"
)

var (
	lineEnds = regexp.MustCompile(`\r\n?`)
	// Excel reads such a first line as the name of the separator.
	separatorLine = regexp.MustCompile(`^"?sep=.?"?[,;\t]*\n`)
)

// ParseChips reads a list of chips as a spreadsheet saves it: with commas, semicolons or tabs, in UTF-8 or UTF-16,
// with any line ends, and with empty rows and columns. An empty cell assigns nothing. An error names its line.
func ParseChips(content []byte) ([]ListedChip, error) {
	content = separatorLine.ReplaceAll(lineEnds.ReplaceAll(text.Decode(content), []byte("\n")), []byte("\n"))
	if bytes.HasPrefix(content, []byte("PK\x03\x04")) {
		return nil, malformed("it is a workbook, not CSV").Hint("save it as CSV UTF-8")
	}
	reader := csv.NewReader(bytes.NewReader(content))
	reader.Comma, reader.FieldsPerRecord = separatorOf(content), -1
	reader.TrimLeadingSpace = reader.Comma != '\t' // it would swallow an empty cell

	var list chipList
	for {
		cells, err := reader.Read()
		if errors.Is(err, io.EOF) {
			break
		} else if broken, ok := errors.AsType[*csv.ParseError](err); ok {
			return nil, malformed("line %d: %w", broken.StartLine, broken.Err).Hint("close the quote, and write a quote inside a cell twice")
		}
		line, _ := reader.FieldPos(0)
		if err := list.addRow(cells, line); err != nil {
			return nil, malformed("line %d: %w", line, err).Hint("%s", fault.HintOf(err))
		}
	}
	if len(list.chips) == 0 {
		return nil, malformed("it lists no chip").Hint("%s, and each further line is a chip", columnsHint)
	}
	return list.chips, nil
}

// separatorOf is the first that the file has, which is then in the header or in an empty row before it.
func separatorOf(content []byte) rune {
	header, _, _ := bytes.Cut(bytes.TrimLeft(content, " \n"), []byte("\n"))
	if i := bytes.IndexAny(header, ",;\t"); i >= 0 {
		return rune(header[i])
	}
	return ','
}

type chipList struct {
	columns []string
	chips   []ListedChip
	// first is where each chip came first.
	first map[attest.Chip]struct{ index, line int }
}

func (l *chipList) addRow(cells []string, line int) error {
	for i, cell := range cells {
		if !utf8.ValidString(cell) || strings.ContainsAny(cell, "\x00\uFFFD") {
			return malformed("it is not UTF-8 text").Hint("save the file as CSV UTF-8")
		}
		cells[i] = strings.TrimSpace(cell)
	}
	switch {
	case strings.Join(cells, "") == "":
		return nil
	case l.columns == nil:
		return l.readHeader(cells)
	}
	chip, err := l.readChip(cells)
	if err != nil {
		return err
	}
	first, repeated := l.first[chip.Chip]
	if !repeated {
		first.index, first.line = len(l.chips), line
		l.first[chip.Chip], l.chips = first, append(l.chips, chip)
	} else if earlier := l.chips[first.index]; earlier.Name != chip.Name || !maps.Equal(earlier.Labels, chip.Labels) {
		return malformed("line %d has the same chip with other values", first.line).Hint("list each chip once")
	}
	return nil
}

func (l *chipList) readHeader(cells []string) error {
	for _, cell := range cells {
		column := strings.ToLower(cell)
		switch {
		case strings.HasPrefix(column, labelColumn) && column != labelColumn:
			column = labelColumn + cell[len(labelColumn):] // a key keeps its case
		case column != "" && column != hashColumn && column != nameColumn:
			return malformed("%.80q is not a column", cell).Hint(columnsHint)
		}
		if column != "" && slices.Contains(l.columns, column) {
			return malformed("the column %.80q comes twice", cell).Hint(columnsHint)
		}
		l.columns = append(l.columns, column)
	}
	if !slices.Contains(l.columns, hashColumn) {
		return malformed("there is no column ek_hash").Hint(columnsHint)
	}
	l.first = map[attest.Chip]struct{ index, line int }{}
	return nil
}

func (l *chipList) readChip(cells []string) (chip ListedChip, err error) {
	for i, cell := range cells {
		switch {
		case cell == "":
		case i >= len(l.columns) || l.columns[i] == "":
			return chip, malformed("cell %d is in no named column", i+1).Hint("name the column, or quote a cell that holds the separator")
		case strings.Contains(cell, "\n"):
			return chip, malformed("cell %d holds a line break", i+1).Hint("remove it, or close the quote that starts there")
		case l.columns[i] == hashColumn:
			if chip.Chip, err = attest.ParseChip(cell); err != nil {
				return chip, err
			}
		case l.columns[i] == nameColumn:
			chip.Name = cell
		case chip.Labels == nil:
			chip.Labels = identity.Labels{}
			fallthrough
		default:
			chip.Labels[l.columns[i][len(labelColumn):]] = cell
		}
	}
	return chip, Rule{}.CheckChip(chip)
}
