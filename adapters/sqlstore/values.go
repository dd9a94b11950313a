package sqlstore

import (
	"database/sql"
	"encoding"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// text makes a string fit for both databases: PostgreSQL takes only UTF-8 with no NUL.
func text[T ~string](value T) string {
	return strings.ReplaceAll(strings.ToValidUTF8(string(value), "\uFFFD"), "\x00", "\uFFFD")
}

func textOrNull[T ~string](value T) any {
	if value == "" {
		return nil
	}
	return text(value)
}

func millisOrNull(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UnixMilli()
}

// blob keeps an empty value from being taken for NULL.
func blob(value []byte) []byte { return append([]byte{}, value...) }

// jsonText encodes one of this program's own types, which cannot fail.
func jsonText(value any) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

// placeholders returns $first to $last.
func placeholders(first, last int) string {
	var all []string
	for n := first; n <= last; n++ {
		all = append(all, "$"+strconv.Itoa(n))
	}
	return strings.Join(all, ", ")
}

// listed is a subquery for IN that yields the items of $1, which list encodes.
const listed = `(SELECT value ->> 0 FROM json_each($1))`

func list[T any](items []T, name func(T) string) string {
	rows := make([][1]string, len(items))
	for i, item := range items {
		rows[i][0] = name(item)
	}
	return jsonText(rows)
}

// column reads a column of type T. NULL leaves the target alone.
type column[T int64 | string] func(T) error

func (set column[T]) Scan(source any) error {
	if source == nil {
		return nil
	}
	value, ok := source.(T)
	if !ok {
		return fmt.Errorf("it holds a %T", source)
	}
	return set(value)
}

func asTime(target *time.Time) sql.Scanner {
	return column[int64](func(millis int64) error {
		*target = time.UnixMilli(millis).UTC()
		return nil
	})
}

func asText[T ~string](target *T) sql.Scanner {
	return column[string](func(value string) error {
		*target = T(value)
		return nil
	})
}

func asParsed(target encoding.TextUnmarshaler) sql.Scanner {
	return column[string](func(value string) error { return target.UnmarshalText([]byte(value)) })
}

func asJSON[T any](target *T) sql.Scanner {
	return column[string](func(value string) error { return json.Unmarshal([]byte(value), target) })
}
