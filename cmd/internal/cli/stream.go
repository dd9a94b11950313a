package cli

import (
	"fmt"
	"iter"
	"strings"

	"github.com/spf13/cobra"
)

// pageRows is how many rows of a long table are held and aligned together.
const pageRows = 1000

// PrintEach streams a list, as an array under --json and otherwise as a table, and returns its length.
// After an error the array is left open, so that no program mistakes it for the whole list.
func PrintEach[T any](cmd *cobra.Command, items iter.Seq2[T, error], heading []string, row func(T) []string) (count int, err error) {
	if JSON(cmd) {
		return printArray(cmd, items)
	}
	page := Table{heading}
	flush := func() error {
		if len(page) == 1 {
			return nil
		}
		defer func() { page = page[:1] }()
		return write(cmd, page.String())
	}
	for item, err := range items {
		if err != nil {
			_ = flush() // the first error says more
			return count, err
		}
		page.Row(row(item)...)
		if count++; count%pageRows == 0 {
			if err := flush(); err != nil {
				return count, err
			}
		}
	}
	return count, flush()
}

func printArray[T any](cmd *cobra.Command, items iter.Seq2[T, error]) (count int, err error) {
	before := "[\n  "
	for item, err := range items {
		if err != nil {
			return count, err
		}
		encoded, err := encode(item, "  ")
		if err == nil {
			err = write(cmd, before+strings.TrimSuffix(encoded, "\n"))
		}
		if err != nil {
			return count, err
		}
		before, count = ",\n  ", count+1
	}
	if count == 0 {
		return 0, write(cmd, "[]\n")
	}
	return count, write(cmd, "\n]\n")
}

// Say writes something for people. Under --json it writes nothing.
func Say(cmd *cobra.Command, part fmt.Stringer) error {
	if JSON(cmd) {
		return nil
	}
	return write(cmd, part.String())
}
