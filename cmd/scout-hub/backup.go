package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/adminapi/client"
	"cyphers.example/scout/adapters/adminapi/wire"
	"cyphers.example/scout/adapters/backupfile"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/policy"
)

// backupSummary is the part of a manifest that is safe to print.
type backupSummary struct {
	File    string    `json:"file"`
	TakenAt time.Time `json:"taken_at"`
	policy.Pins
	Keys    int               `json:"keys"`
	Lacking []pki.Fingerprint `json:"lacking_keys,omitempty"`
}

func summarize(file string, manifest setup.Manifest) backupSummary {
	return backupSummary{File: file, TakenAt: manifest.TakenAt, Pins: manifest.Pins, Keys: len(manifest.Keys), Lacking: manifest.Lacking}
}

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the Hub's state and keys to a file",
		Long: "Save the Hub's state as of one moment, with its key files and its references to keys in hardware, but not root.key. " +
			"The Hub keeps serving, and may also be stopped. The file appears whole or not at all.",
		Example: "  scout-hub backup /srv/backups/scout-hub.backup",
		Args:    cobra.ExactArgs(1),
	}
	admin := adminFlags(cmd)
	database := databaseFlag(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == "-" {
			return fault.Usage.Errorf("a backup goes to a file, where it is checked before it counts").Hint("name a file")
		}
		if s := admin.offlineStorage(*database); s != nil {
			defer s.close()
			return backUpOffline(cmd, args[0], s)
		}
		hub, err := admin.connect(cmd)
		if err != nil {
			return err
		}
		defer hub.Close()
		return backUp(cmd, args[0],
			func(w io.Writer) error { return client.Download(cmd.Context(), hub, wire.TakeBackup, wire.None{}, w) },
			func(keys []pki.Fingerprint) error {
				_, err := client.Call(cmd.Context(), hub, wire.BackupStored, wire.BackupKeys{Keys: keys})
				return err
			})
	}
	return cmd
}

func backUpOffline(cmd *cobra.Command, file string, s *storage) error {
	if _, err := s.inspect(cmd); err != nil {
		return err
	}
	ring, err := s.dir.Ring()
	if err != nil {
		return err
	}
	backups := setup.Backups{Store: s.store, Ring: ring, Now: systemNow}
	return backUp(cmd, file,
		func(w io.Writer) error { return backups.Write(cmd.Context(), setup.Operator, w) },
		func(keys []pki.Fingerprint) error { return backups.Stored(cmd.Context(), setup.Operator, keys) })
}

func backUp(cmd *cobra.Command, file string, write func(io.Writer) error, stored func([]pki.Fingerprint) error) error {
	manifest, err := backupfile.Save(file, write)
	if err != nil {
		return err
	}
	if err := stored(manifest.Held()); err != nil {
		return fault.KindOf(err).Errorf("the backup is saved in %s, but the Hub could not be told so: %w", file, err).
			Hint("it can be restored; take another before `scout-hub ca switch` or `signer switch`")
	}
	for _, key := range manifest.Lacking {
		fmt.Fprint(cmd.ErrOrStderr(), cli.Line("warning: this Hub and its backup lack keys/%s.key, which workloads need; copy it from a Hub that has it", key.Hex()))
	}
	return cli.Print(cmd, summarize(file, manifest),
		cli.Line("Saved the backup in %s. It holds the Hub's key files, so keep it as safe as the Hub.", file))
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Bring a backup into an empty directory and database",
		Long: "Bring a backup into an empty data directory and an empty database of either kind, which is also how SQLite " +
			"moves to PostgreSQL. A backup that is cut short or damaged is refused, and leaves both empty. FILE may be - for standard input.",
		Example: `  scout-hub restore scout-hub.backup
  scout-hub restore scout-hub.backup --database postgres://scout@db.example.org/scout`,
		Args: cobra.ExactArgs(1),
	}
	location := addStorageFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		from := cmd.InOrStdin()
		if args[0] != "-" {
			file, err := os.Open(args[0])
			if err != nil {
				return fault.Usage.Errorf("cannot read the backup: %w", err).Hint("check the path and who may read it")
			}
			defer file.Close()
			from = file
		}
		archive, err := setup.OpenArchive(from)
		if err != nil {
			return err
		}
		return location.run(func(s *storage) error {
			if err := s.restore(cmd, archive); err != nil {
				return err
			}
			return cli.Print(cmd, summarize(args[0], archive.Manifest),
				cli.Line("Restored the backup of %s into %s.", cli.Moment(archive.TakenAt, time.Now()), s.dir.Path()),
				pinFields(archive.Pins), cli.Line(afterRestore), cli.Line("Next:\n  scout-hub serve%s", dataDirArgs(s.dir)))
		})
	}
	return cmd
}

const afterRestore = `All enrollment and recovery tokens are void. Hosts that enrolled or rotated since come back by themselves.
The Hub has forgotten all else since then: revocations, user changes and switches of CA or signer must be repeated.`

func (s *storage) restore(cmd *cobra.Command, archive *setup.Archive) error {
	if err := s.lock(); err != nil {
		return err
	}
	undo, err := s.dir.Claim()
	if err != nil {
		return err
	}
	var loaded bool
	if err = s.open(cmd); err == nil {
		loaded, err = s.setup().Restore(cmd.Context(), archive)
	}
	if loaded {
		return err
	}
	s.closeStore()
	return errors.Join(err, undo())
}
