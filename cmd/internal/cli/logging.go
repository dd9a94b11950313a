package cli

import (
	"io"
	"log/slog"

	"github.com/spf13/pflag"
)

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
