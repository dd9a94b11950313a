package agent

import (
	"cmp"
	"context"
	"time"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

const (
	filesInterval = 5 * time.Second
	// settleTime lets whoever is deleting or copying files finish, before Scout looks at what they have left.
	settleTime = 2 * time.Second
	// restoredShownFor is long enough for a scrape and an alert to see the warning.
	restoredShownFor = 10 * time.Minute
)

// VerifyFiles warns if the next start would not find the identity that is in use. It does nothing during a write,
// or unless Config.Dir is a ports.RestorableDir.
func (a *Agent) VerifyFiles() {
	dir, ok := a.cfg.Dir.(ports.RestorableDir)
	if !ok {
		return
	}
	noWait, cancel := context.WithCancel(context.Background())
	cancel()
	_ = a.keeper.write(noWait, func() error {
		if _, err := dir.Verify(); err != nil {
			a.keeper.filesChanged(err)
		} else {
			a.health.record(IdentityNotStored, nil)
		}
		return nil
	})
}

// KeepFiles puts the identity back whenever its files are deleted or changed, until ctx ends. It calls held each
// time it has seen that the directory at the path is this process's.
func (a *Agent) KeepFiles(ctx context.Context, held func()) {
	dir, ok := a.cfg.Dir.(ports.RestorableDir)
	k := a.keeper
	var restoredUntil time.Duration
	for damaged := false; ok && ctx.Err() == nil; {
		pause := filesInterval
		_ = k.write(ctx, func() error { // it fails only when ctx ends
			isHeld, err := dir.Verify()
			switch {
			case err == nil:
				k.health.record(IdentityNotStored, nil)
			case !damaged:
				k.filesChanged(err)
				pause = settleTime
			case ctx.Err() == nil && k.restore(dir, err):
				isHeld, err, restoredUntil = true, nil, a.cfg.Uptime()+restoredShownFor
			}
			if damaged = err != nil; isHeld {
				held()
			}
			return nil
		})
		if a.cfg.Uptime() >= restoredUntil {
			k.health.record(IdentityRestored, nil)
		}
		sleep(ctx, pause, nil)
	}
}

// filesChanged raises the warning, but keeps one that already says why the files cannot be put back.
func (k *keeper) filesChanged(damage error) {
	if !k.health.has(IdentityNotStored) {
		k.health.record(IdentityNotStored, fault.LocalState.Errorf("%w", damage).Hint("keep Scout running: it puts the identity back within seconds"))
	}
}

// restore reports whether the identity is stored again. The caller is writing.
func (k *keeper) restore(dir ports.RestorableDir, damage error) bool {
	if err := dir.Restore(); err != nil {
		k.health.record(IdentityNotStored, fault.LocalState.Errorf("%s, and the identity cannot be put back: %w", damage.Error(), err).
			Hint("%s. Until then the identity is only in memory, and a restart takes a recovery token (`scout enroll --replace`)",
				cmp.Or(fault.HintOf(err), "put the directory back")))
		return false
	}
	k.health.record(IdentityRestored, fault.LocalState.Errorf("%s; Scout has put the identity back", damage.Error()).
		Hint("find what did that; to delete the identity, stop Scout and run `scout reset`. This warning ends after ten minutes"))
	k.health.record(IdentityNotStored, nil)
	k.schedule.filesRestored()
	return true
}
