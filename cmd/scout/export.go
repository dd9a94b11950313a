package main

import (
	"time"

	"github.com/spf13/pflag"

	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/app/agent/export"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// maxReloadTime is bounded because a rotation waits for the command.
const maxReloadTime = span.Span(4 * time.Minute)

// exportFlags hand the identity to other programs.
func (h *host) exportFlags(flags *pflag.FlagSet) {
	h.export.Reload.Limit = span.Span(30 * time.Second)
	flags.StringVar(&h.export.Path, "export-dir", "", "`directory` in which to keep cert.pem, key.pem, ca.pem, bundle.pem and crl.pem for other programs")
	flags.StringVar(&h.export.Group, "export-group", "", "`group` that may read the exported key")
	flags.Var(cli.Argv(&h.export.Reload.Argv), "reload-command", "`command` to run, without a shell, each time the exported identity changes")
	flags.BoolVar(&h.export.ReloadOnBundle, "reload-on-bundle", false, "run the reload command also when bundle.pem or crl.pem changes")
	flags.Var(cli.Value(&h.export.Reload.Limit, parseReloadTime), "reload-timeout", "`time` after which the reload command is killed")
}

func parseReloadTime(text string) (span.Span, error) {
	limit, err := span.Parse(text)
	if err == nil && (limit == 0 || limit > maxReloadTime) {
		err = fault.Usage.Errorf("%s is out of range", limit).Hint("give a time above 0, and up to %s", maxReloadTime)
	}
	return limit, err
}

func (h *host) exporter() export.Exporter {
	exporter := export.Exporter{Keys: keystore.New(), Seals: tpm.Seals}
	if dir := h.export; dir.Path != "" {
		dir.DataDir = h.DataDir
		exporter.Dir = dir
	}
	return exporter
}

// trustExport is nil on a host that exports nothing.
func (h *host) trustExport() ports.HostTrustExport {
	dir, _ := h.exporter().Dir.(ports.HostTrustExport)
	return dir
}

func (h *host) checkExportFlags() error {
	if h.export.ReloadOnBundle && len(h.export.Reload.Argv) == 0 {
		return fault.Usage.Errorf("--reload-on-bundle needs --reload-command").Hint("name the command that makes your server read its files again")
	}
	if h.export.Path == "" && (h.export.Group != "" || len(h.export.Reload.Argv) > 0) {
		return fault.Usage.Errorf("--export-group and --reload-command need --export-dir").Hint("name the directory, such as /var/lib/scout/export")
	}
	return nil
}
