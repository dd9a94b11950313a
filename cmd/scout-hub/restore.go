package main

import (
	"errors"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"cyphers.example/scout/adapters/backupfile"
	"cyphers.example/scout/app/setup"
	"cyphers.example/scout/cmd/internal/cli"
	"cyphers.example/scout/domain/fault"
)

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore FILE",
		Short: "Bring a backup into an empty directory and database",
		Long: "Bring a backup into an empty data directory and an empty database of either kind, which is also how SQLite " +
			"moves to PostgreSQL. A backup that is cut short or damaged is refused, and leaves both empty. " +
			"FILE may be - for standard input. An encrypted backup needs --identity.",
		Example: `  scout-hub restore scout-hub.backup
  scout-hub restore scout-hub.backup.age --identity backup-key.txt
  scout-hub restore scout-hub.backup --database postgres://scout@db.example.org/scout`,
		Args: cobra.ExactArgs(1),
	}
	location := addStorageFlags(cmd.Flags())
	identityFiles := cmd.Flags().StringArray("identity", nil, "`file` with the age or SSH private key that decrypts the backup, or - for standard input; repeatable")
	cli.PerInvocation(cmd.Flags(), "identity")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if args[0] == pipe && slices.Contains(*identityFiles, pipe) {
			return fault.Usage.Errorf("the backup and --identity cannot both come from standard input").Hint("name a file for one of them")
		}
		identities, err := backupfile.ReadIdentities(*identityFiles, keyFileReader(cmd))
		if err != nil {
			return err
		}
		from := cmd.InOrStdin()
		if args[0] != pipe {
			file, err := os.Open(args[0])
			if err != nil {
				return fault.Usage.Errorf("cannot read the backup: %w", err).Hint("check the path and who may read it")
			}
			defer file.Close()
			from = file
		}
		archive, err := backupfile.Open(from, identities)
		if err != nil {
			return err
		}
		return location.run(func(s *storage) error {
			if err := s.restore(cmd, archive); err != nil {
				return err
			}
			return cli.Print(cmd, summarize(args[0], archive.Manifest, len(identities) > 0),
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
