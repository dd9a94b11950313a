package exportdir

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"slices"
	"syscall"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/pki"
	"cyphers.example/scout/domain/workload"
)

const (
	combinedFile = "combined.pem"
	anchorsFile  = "bundle.pem"
	revokedFile  = "crl.pem"
	tokenFile    = "token.jwt"
	lockFile     = ".lock"
)

// workloadNames starts with the link whose removal takes all the files away at once.
var workloadNames = []string{current, certFile, keyFile, combinedFile, anchorsFile, revokedFile, tokenFile}

// WorkloadFiles is one workload's identity. All but the token are PEM.
type WorkloadFiles struct {
	Chain, Key, Bundle, CRLs []byte
	Token                    []byte
	// KeepToken, if set, decides whether the directory's token stays when Token is empty.
	KeepToken func(old []byte) bool
}

// WorkloadDir is a directory that holds one workload's files, which it switches as Dir does.
type WorkloadDir struct {
	Path   string
	Reload Command
}

// Check finds what is wrong with the directory. It changes nothing.
func (w WorkloadDir) Check() error {
	d := Dir{Path: w.Path}
	if d.isOurs(chainFile) {
		return fault.Usage.Errorf("%s holds the host's own export", w.Path).Hint("give the workload a directory of its own")
	}
	return withHint(d.checkPlace(workloadNames), "give the workload a directory of its own, which other users cannot write")
}

// Name is that of the identity which the directory holds, or "" for none.
func (w WorkloadDir) Name() workload.Name {
	content, _ := os.ReadFile(filepath.Join(w.Path, current, certFile))
	if chain, _ := pki.ParseCertificates(content); len(chain) > 0 {
		return workload.Name(pki.NameOf(chain[0]))
	}
	return ""
}

// Write makes the directory hold these files. If it already does, nothing is switched.
func (w WorkloadDir) Write(files WorkloadFiles) error {
	return w.locked(func(d Dir, root *os.Root) error {
		set := []file{
			{keyFile, files.Key, 0o600, noGroup},
			{certFile, files.Chain, 0o644, noGroup},
			{combinedFile, slices.Concat(files.Chain, files.Key), 0o600, noGroup},
			{anchorsFile, files.Bundle, 0o644, noGroup},
			{revokedFile, files.CRLs, 0o644, noGroup},
		}
		token := files.Token
		if len(token) == 0 && files.KeepToken != nil {
			if old, err := root.ReadFile(path.Join(current, tokenFile)); err == nil && files.KeepToken(old) {
				token = old
			}
		}
		if len(token) > 0 {
			return d.explain("write to", d.switchTo(root, append(set, file{tokenFile, token, 0o600, noGroup})))
		}
		return d.explain("write to", errors.Join(d.switchTo(root, set), d.unlink(root, tokenFile)))
	})
}

// RunReload runs the reload command, unless it has already succeeded for the files that were last written.
func (w WorkloadDir) RunReload(ctx context.Context) error {
	return withHint(w.locked(func(d Dir, root *os.Root) error { return d.reloadOnce(ctx, root) }),
		"the new files are in place; try the command by hand as this user")
}

// Erase deletes the workload's files, and nothing else.
func (w WorkloadDir) Erase() error {
	return w.locked(func(d Dir, root *os.Root) error {
		return d.explain("clean", errors.Join(d.unlink(root, workloadNames...), d.removeOldSets(root)))
	})
}

// locked keeps two commands on one directory from removing each other's sets.
func (w WorkloadDir) locked(change func(Dir, *os.Root) error) error {
	const hint = "check that this user may write there, and that the disk has space"
	if err := w.Check(); err != nil {
		return err
	}
	d := Dir{Path: w.Path, Reload: w.Reload}
	root, err := d.open(true)
	if err != nil {
		return withHint(d.explain("create", err), hint)
	}
	defer root.Close()
	// The lock is on a private file, since any reader could lock the directory itself.
	if err := d.writeFile(root, ".", file{name: lockFile, mode: 0o600, group: noGroup}); err != nil && !errors.Is(err, os.ErrExist) {
		return withHint(d.explain("write to", err), hint)
	}
	lock, err := root.OpenFile(lockFile, os.O_WRONLY, 0)
	if err == nil {
		defer lock.Close()
		err = syscall.Flock(int(lock.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		return withHint(d.explain("lock", err), hint)
	}
	return withHint(change(d, root), hint)
}

// withHint replaces a hint that speaks of the host's export.
func withHint(err error, hint string) error {
	if err == nil {
		return nil
	}
	return fault.KindOf(err).Errorf("%w", err).Hint("%s", hint)
}
