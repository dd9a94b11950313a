package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"reflect"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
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
	return writeJSON(bufio.NewWriter(cmd.OutOrStdout()), "", data, "", "\n")
}

// Indented is data as PrintJSON writes it, without the last line break.
func Indented[T any](data T) (string, error) {
	var text strings.Builder
	err := writeJSON(bufio.NewWriter(&text), "", data, "", "")
	return text.String(), err
}

// writeJSON writes data between before and after, and starts its further lines with the margin.
func writeJSON[T any](out *bufio.Writer, before string, data T, margin, after string) error {
	var compact bytes.Buffer
	encoder := json.NewEncoder(&compact)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(data); err != nil {
		return err
	}
	_, _ = out.WriteString(before) // Flush reports any error
	indent(out, bytes.TrimSuffix(compact.Bytes(), []byte("\n")), margin)
	_, _ = out.WriteString(after)
	return explainWrite(out.Flush())
}

func write(cmd *cobra.Command, output string) error {
	_, err := io.WriteString(cmd.OutOrStdout(), output)
	return explainWrite(err)
}

func explainWrite(err error) error {
	if err != nil {
		return fault.LocalState.Errorf("cannot write the output: %w", err).Hint("check where standard output leads")
	}
	return nil
}

// Line is a sentence for Print, formatted as by fmt.Sprintf. Control characters other
// than line breaks are spelled out.
func Line(format string, args ...any) fmt.Stringer {
	return line(text.PrintableLines(fmt.Sprintf(format, args...)) + "\n")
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
