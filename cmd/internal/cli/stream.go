package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"iter"
	"strings"

	"github.com/spf13/cobra"
)

// A page is the rows of a long table that are held and aligned together.
const (
	pageRows  = 1000
	pageBytes = 1 << 20
)

// PrintEach streams a list, as an array under --json and otherwise as a table, and returns its length.
// After an error the array is left open, so that no program mistakes it for the whole list.
func PrintEach[T any](cmd *cobra.Command, items iter.Seq2[T, error], heading []string, row func(T) []string) (count int, err error) {
	return printList(cmd, items, heading, row, false)
}

// PrintPages is PrintEach with the heading above every page of the table.
func PrintPages[T any](cmd *cobra.Command, items iter.Seq2[T, error], heading []string, row func(T) []string) (count int, err error) {
	return printList(cmd, items, heading, row, true)
}

func printList[T any](cmd *cobra.Command, items iter.Seq2[T, error], heading []string, row func(T) []string, repeatHeading bool) (count int, err error) {
	if JSON(cmd) {
		return printArray(cmd, items)
	}
	page, size, headed := Table{heading}, 0, false
	flush := func() error {
		if len(page) == 1 {
			return nil
		}
		lines := page.String()
		if headed && !repeatHeading {
			_, lines, _ = strings.Cut(lines, "\n")
		}
		page, size, headed = Table{heading}, 0, true
		return write(cmd, lines)
	}
	for item, err := range items {
		if err != nil {
			_ = flush() // the first error says more
			return count, err
		}
		cells := row(item)
		page.Row(cells...)
		for _, cell := range cells {
			size += len(cell)
		}
		if count++; len(page) > pageRows || size > pageBytes {
			if err := flush(); err != nil {
				return count, err
			}
		}
	}
	return count, flush()
}

func printArray[T any](cmd *cobra.Command, items iter.Seq2[T, error]) (count int, err error) {
	out, before := bufio.NewWriter(cmd.OutOrStdout()), "[\n  "
	for item, err := range items {
		if err != nil {
			return count, err
		}
		if err := writeJSON(out, before, item, "  ", ""); err != nil {
			return count, err
		}
		before, count = ",\n  ", count+1
	}
	if count == 0 {
		return 0, write(cmd, "[]\n")
	}
	return count, write(cmd, "\n]\n")
}

// PrintLine is Print for one item of a list with no end. Under --json it is one line.
func PrintLine[T any](cmd *cobra.Command, item T, line fmt.Stringer) error {
	if !JSON(cmd) {
		return write(cmd, line.String())
	}
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetEscapeHTML(false)
	return explainWrite(encoder.Encode(item))
}

// Say writes something for people. Under --json it writes nothing.
func Say(cmd *cobra.Command, part fmt.Stringer) error {
	if JSON(cmd) {
		return nil
	}
	return write(cmd, part.String())
}
