package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/domain/fault"
)

// JSON reports whether --json was given.
func JSON(cmd *cobra.Command) bool {
	wanted, _ := cmd.Flags().GetBool(jsonFlag)
	return wanted
}

// Print writes a command's result: data under --json, otherwise the parts for people,
// such as a Table, Fields or a Line, with a blank line between them.
func Print[T any](cmd *cobra.Command, data T, parts ...fmt.Stringer) error {
	if JSON(cmd) {
		return PrintJSON(cmd, data)
	}
	return write(cmd, Parts(parts).String())
}

// Parts are blocks of output, with a blank line between them.
type Parts []fmt.Stringer

func (p Parts) String() string {
	var blocks []string
	for _, part := range p {
		if block := part.String(); block != "" {
			blocks = append(blocks, block)
		}
	}
	return strings.Join(blocks, "\n")
}

// PrintJSON writes data as indented JSON, and a nil slice as [].
func PrintJSON[T any](cmd *cobra.Command, data T) error {
	if value := reflect.ValueOf(data); value.Kind() == reflect.Slice && value.Len() == 0 {
		return write(cmd, "[]\n")
	}
	encoded, err := encode(data, "")
	if err != nil {
		return err
	}
	return write(cmd, encoded)
}

// encode starts every line but the first with the margin.
func encode[T any](data T, margin string) (string, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent(margin, "  ")
	if err := encoder.Encode(data); err != nil {
		return "", err
	}
	// Package json does not escape these, and a terminal would act on them.
	var safe strings.Builder
	for _, r := range encoded.String() {
		if r != '\n' && unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String(), nil
}

func write(cmd *cobra.Command, output string) error {
	if _, err := io.WriteString(cmd.OutOrStdout(), output); err != nil {
		return fault.LocalState.Errorf("cannot write the output: %w", err).Hint("check where standard output leads")
	}
	return nil
}

// Line is a sentence for Print, formatted as by fmt.Sprintf. Control characters other
// than line breaks are spelled out.
func Line(format string, args ...any) fmt.Stringer {
	return line(printableLines(fmt.Sprintf(format, args...)) + "\n")
}

type line string

func (l line) String() string { return string(l) }

type logging struct{ format, level string }

func (l *logging) addFlags(flags *pflag.FlagSet) {
	l.format, l.level = "text", "info"
	flags.Var(Choice(&l.format, "text", "json"), "log-format", "`format` of the log: text or json")
	flags.Var(Choice(&l.level, "debug", "info", "warn", "error"), "log-level", "lowest `level` logged: debug, info, warn or error")
}

// start sets up slog's default logger.
func (l *logging) start(w io.Writer) {
	var level slog.Level
	_ = level.UnmarshalText([]byte(l.level)) // the flag takes only names that slog knows
	options := &slog.HandlerOptions{Level: level}
	var handler slog.Handler = slog.NewTextHandler(w, options)
	if l.format == "json" {
		handler = slog.NewJSONHandler(w, options)
	}
	slog.SetDefault(slog.New(handler))
}
