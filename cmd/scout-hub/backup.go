package main

import (
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/backupfile"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
)

// pipe is the file name that stands for standard input or output.
const pipe = "-"

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the Hub's state and keys to a file",
		Long: "Save the Hub's state as of one moment, with its key files and its references to keys in hardware, but not root.key. " +
			"The Hub keeps serving, and may also be stopped. The file appears whole or not at all, and is encrypted only with --recipient. " +
			"FILE may be - for standard output, but a switch of keys waits for a backup to a file.",
		Example: `  scout-hub backup /srv/backups/scout-hub.backup
  scout-hub backup /srv/backups/scout-hub.backup.age --recipient /etc/scout-hub/recipients.txt
  scout-hub backup - --recipient ~/.ssh/id_ed25519.pub | ssh vault 'cat > scout-hub.backup.age'`,
		Args: cobra.ExactArgs(1),
	}
	admin := adminFlags(cmd)
	database := databaseFlag(cmd.Flags())
	recipients := cmd.Flags().StringArray("recipient", nil, "encrypt the backup for this age or SSH public `key`, or for each in a file of them; repeatable")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		target, err := newBackupTarget(cmd, args[0], *recipients)
		if err != nil {
			return err
		}
		if s := admin.offlineStorage(cmd, *database); s != nil {
			defer s.close()
			return backUpOffline(cmd, target, s)
		}
		return admin.with(cmd, func(hub *client.Client) error {
			return backUp(cmd, target,
				func(w io.Writer) error { return client.Download(cmd.Context(), hub, wire.TakeBackup, wire.None{}, w) },
				func(keys []pki.Fingerprint) error {
					_, err := client.Call(cmd.Context(), hub, wire.BackupStored, wire.BackupKeys{Keys: keys})
					return err
				})
		})
	}
	return cmd
}

// backupTarget is where a backup goes, and for whom it is encrypted.
type backupTarget struct {
	file string
	// stdout is set if file is pipe.
	stdout     io.Writer
	recipients backupfile.Recipients
}

// newBackupTarget sends the command's own output to standard error if the backup takes standard output.
func newBackupTarget(cmd *cobra.Command, file string, recipients []string) (target backupTarget, err error) {
	target.file = file
	if len(recipients) == 0 && cli.Given(cmd, "recipient") {
		return target, fault.Usage.Errorf("the setting recipient is an empty list").
			Hint("add a public key, or remove the setting for a backup that is not encrypted")
	}
	if target.recipients, err = backupfile.ReadRecipients(recipients, keyFileReader(cmd)); err != nil || file != pipe {
		return target, err
	}
	target.stdout = cmd.OutOrStdout()
	if out, ok := target.stdout.(*os.File); ok && term.IsTerminal(int(out.Fd())) {
		return target, fault.Usage.Errorf("standard output is a terminal, and a backup is binary").Hint("pipe it to a program, or name a file")
	}
	cmd.SetOut(cmd.ErrOrStderr())
	return target, nil
}

func keyFileReader(cmd *cobra.Command) backupfile.ReadFile {
	return func(path string, limit int64) ([]byte, error) { return cli.ReadFile(cmd, path, limit) }
}

func backUpOffline(cmd *cobra.Command, target backupTarget, s *storage) error {
	if _, err := s.inspect(cmd); err != nil {
		return err
	}
	ring, err := s.dir.Ring()
	if err != nil {
		return err
	}
	backups := setup.Backups{Store: s.store, Ring: ring, Now: systemNow}
	return backUp(cmd, target,
		func(w io.Writer) error { return backups.Write(cmd.Context(), setup.Operator, w) },
		func(keys []pki.Fingerprint) error { return backups.Stored(cmd.Context(), setup.Operator, keys) })
}

func backUp(cmd *cobra.Command, target backupTarget, write func(io.Writer) error, stored func([]pki.Fingerprint) error) error {
	manifest, err := target.take(write, stored)
	if err != nil {
		return err
	}
	for _, key := range manifest.Lacking {
		fmt.Fprint(cmd.ErrOrStderr(), cli.Line("warning: this Hub and its backup lack keys/%s.key, which workloads need; copy it from a Hub that has it", key.Hex()))
	}
	summary := summarize(target.file, manifest, len(target.recipients) > 0)
	return cli.Print(cmd, summary, describeBackup(summary, len(target.recipients)))
}

func (t backupTarget) take(write func(io.Writer) error, stored func([]pki.Fingerprint) error) (setup.Manifest, error) {
	if t.file == pipe {
		// The Hub is not told: a pipe accepts a small backup whole even if its reader then fails to store it.
		return backupfile.Stream(t.stdout, t.recipients, write)
	}
	manifest, err := backupfile.SaveFor(t.file, t.recipients, write)
	if err != nil {
		return manifest, err
	}
	if err := stored(manifest.Held()); err != nil {
		return manifest, fault.KindOf(err).Errorf("the backup is saved in %s, but the Hub could not be told so: %w", t.file, err).
			Hint("it can be restored; take another before `scout-hub ca switch` or `signer switch`")
	}
	return manifest, nil
}
