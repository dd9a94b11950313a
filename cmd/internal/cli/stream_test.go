package cli

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// listing prints an item so many times, and then fails if it is given a failure.
func listing(count int, failure error) sample {
	return sample{action: func(cmd *cobra.Command) error {
		_, err := PrintEach(cmd, func(yield func([]string, error) bool) {
			for range count {
				if !yield([]string{"a\u202e"}, nil) {
					return
				}
			}
			if failure != nil {
				yield(nil, failure)
			}
		}, []string{"NAME"}, func(item []string) []string { return item })
		return errors.Join(err, Say(cmd, Line("end")))
	}}
}

func TestAListOfAnyLengthIsPrintedWhole(t *testing.T) {
	for _, count := range []int{0, 1, pageRows, pageRows + 1} {
		s := listing(count, nil)
		var items [][]string
		array := s.run(t, "serve --json").out
		if err := json.Unmarshal([]byte(array), &items); err != nil || items == nil || len(items) != count || strings.Contains(array, "\u202e") {
			t.Errorf("%d as JSON: %d items, %v", count, len(items), err)
		}
		if table := s.run(t, "serve").out; strings.Count(table, `a\u202e`) != count || strings.Count(table, "NAME") != min(count, 1) || !strings.HasSuffix(table, "end\n") {
			t.Errorf("%d as a table: %.80q", count, table)
		}
	}
}

func TestAListThatFailsMidwayIsNotValidJSON(t *testing.T) {
	s := listing(2, errors.New("cut off"))
	if out := s.run(t, "serve --json").out; json.Valid([]byte(out)) {
		t.Error(out)
	}
}
