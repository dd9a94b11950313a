package main

import (
	"context"
	"time"

	"github.com/spf13/pflag"

	"cyphers.example/scout/adapters/exportdir"
	"cyphers.example/scout/adapters/keystore"
	"cyphers.example/scout/adapters/keystore/tpm"
	"cyphers.example/scout/adapters/statedir"
	"cyphers.example/scout/app/agent"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/message"
	"cyphers.example/scout/domain/span"
	"cyphers.example/scout/ports"
)

// maxReloadTime is bounded because a rotation waits for the command.
const maxReloadTime = span.Span(4 * time.Minute)

// exportFlags hand the identity to other programs.
func (h *host) exportFlags(flags *pflag.FlagSet) {
	h.export.Reload.Limit = span.Span(30 * time.Second)
	flags.StringVar(&h.export.Path, "export-dir", "", "`directory` in which to keep cert.pem, key.pem and ca.pem for other programs")
	flags.StringVar(&h.export.Group, "export-group", "", "`group` that may read the exported key")
	flags.Var(cli.Argv(&h.export.Reload.Argv), "reload-command", "`command` to run, without a shell, each time the exported files change")
	flags.Var(cli.Value(&h.export.Reload.Limit, parseReloadTime), "reload-timeout", "`time` after which the reload command is killed")
}

func parseReloadTime(text string) (span.Span, error) {
	limit, err := span.Parse(text)
	if err == nil && (limit == 0 || limit > maxReloadTime) {
		err = fault.Usage.Errorf("%s is out of range", limit).Hint("give a time above 0, and up to %s", maxReloadTime)
	}
	return limit, err
}

func (h *host) exportDir() exportdir.Dir {
	dir := h.export
	dir.DataDir = h.DataDir
	return dir
}

func (h *host) checkExportFlags() error {
	if h.export.Path == "" && (h.export.Group != "" || len(h.export.Reload.Argv) > 0) {
		return fault.Usage.Errorf("--export-group and --reload-command need --export-dir").Hint("name the directory, such as /var/lib/scout/export")
	}
	return nil
}

// checkFirstExport speaks before a token is spent. For an enrolled host the same faults are
// warnings, since they must not stop it from rotating.
func (h *host) checkFirstExport(old ports.KeyRef) error {
	if h.export.Path == "" {
		return nil
	}
	store := h.KeyStore
	if store == "" {
		store = storeOf(old)
	}
	if err := h.checkExportable(store); err != nil {
		return err
	}
	return h.exportDir().Check()
}

func (h *host) checkExportable(store ports.KeyStore) error {
	if h.export.Path != "" && tpm.Seals(store) {
		return fault.Usage.Errorf("a sealed key cannot be exported: no other program could use it").
			Hint("drop --export-dir, or keep the key in another store: tpm, a pkcs11: URI or file")
	}
	return nil
}

func storeOf(key ports.KeyRef) ports.KeyStore {
	home, _ := keystore.New().Locate(key) // a damaged key is reported elsewhere
	return home.Store
}

// installExport is the agent's hook for a new identity.
func (h *host) installExport(ctx context.Context, id ports.HostIdentity) error {
	if h.export.Path == "" {
		return nil
	}
	if err := h.checkExportable(storeOf(id.Key)); err != nil {
		return err
	}
	return h.exportDir().Install(ctx, id)
}

// exportAtStart has the files in place before systemd is told that Scout is ready. The reload
// command comes later, since it may wait for a service that waits for Scout. That second pass
// also reports any fault.
func (h *host) exportAtStart() {
	if id, err := statedir.Peek(h.DataDir); err == nil && h.export.Path != "" && id.Cert != nil && !tpm.Seals(storeOf(id.Key)) {
		_ = h.exportDir().Write(id)
	}
}

func (h *host) verifyExport(id ports.HostIdentity) error {
	if h.export.Path == "" || id.Cert == nil {
		return nil
	}
	if err := h.checkExportable(storeOf(id.Key)); err != nil {
		return err
	}
	return h.exportDir().Verify(id)
}

// withExportWarning adds what a running Scout would have known.
func (h *host) withExportWarning(status agent.Status) agent.Status {
	id, _ := statedir.Peek(h.DataDir) // status has just read it
	if err := h.verifyExport(id); err != nil {
		status.Warnings = append(status.Warnings, message.WarningOf(agent.ExportFailed, err))
	}
	return status
}

func (h *host) eraseExport() error {
	if h.export.Path == "" {
		return nil
	}
	return h.exportDir().Erase()
}
