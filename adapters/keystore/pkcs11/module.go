//go:build cgo

package pkcs11

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	p11 "github.com/miekg/pkcs11"
	"golang.org/x/sync/semaphore"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/adapters/keystore/internal/device"
	"cyphers.example/scout/domain/fault"
)

// maxCalls is how many operations are inside one module at a time.
const maxCalls = 32

// module is a loaded PKCS#11 library. Its state belongs to the process, not to a caller.
type module struct {
	path string
	// calls is a read-write lock with a cancellable wait. An operation takes one unit.
	// Changing the fields below, or restarting the library, takes all.
	calls    *semaphore.Weighted
	library  *p11.Ctx
	tokens   map[location]*token
	rejected map[attempt]bool
}

// modules holds a *module for each library, by its path without links.
var modules sync.Map

func moduleAt(path string) (*module, error) {
	target, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, errNoModule(path, err)
	}
	m, known := modules.Load(target)
	if !known {
		m, _ = modules.LoadOrStore(target, &module{
			path: target, calls: semaphore.NewWeighted(maxCalls), tokens: map[location]*token{}, rejected: map[attempt]bool{},
		})
	}
	return m.(*module), nil
}

func errNoModule(path string, cause error) error {
	return fault.KeyStore.Errorf("cannot load the PKCS#11 module %s: %w", path, cause).
		Hint("install the vendor's library, and give its .so file as module-path")
}

// use runs an operation on a logged-in token. Lost sessions never recover, and each vendor
// reports them differently, so any failure is retried once on a new connection.
func use[T any](ctx context.Context, s Store, p location, operation func(*token) (T, error)) (T, error) {
	return device.Within(ctx, cmp.Or(s.Timeout, device.Timeout), p.name(), func(ctx context.Context) (result T, err error) {
		m, err := moduleAt(p.module)
		if err != nil {
			return result, err
		}
		if err := m.calls.Acquire(ctx, 1); err != nil {
			return result, err
		}
		tried := m.tokens[p]
		if tried != nil {
			result, err = operation(tried)
		}
		m.calls.Release(1)
		if tried != nil && err == nil {
			return result, nil
		}

		if err := checkModuleOwner(m.path, s.DataDir); err != nil {
			return result, err
		}
		if err := m.calls.Acquire(ctx, maxCalls); err != nil {
			return result, err
		}
		defer m.calls.Release(maxCalls)
		fresh, err := m.reconnect(p, tried, s)
		if err != nil {
			return result, p.explainConnect(err)
		}
		result, err = operation(fresh)
		return result, p.explain(err)
	})
}

// reconnect returns a connection other than the one that failed. Of many callers that
// saw the same failure, only the first makes one.
func (m *module) reconnect(p location, failed *token, s Store) (*token, error) {
	if failed != nil && m.tokens[p] == failed {
		m.restart()
	}
	if t := m.tokens[p]; t != nil {
		return t, nil
	}
	t, err := m.connect(p, s)
	if err != nil && len(m.tokens) > 0 && fault.CodeOf(err) != fault.PINRejected {
		// An initialized library may miss a new token, and accepts any PIN while it is logged in.
		m.restart()
		t, err = m.connect(p, s)
	}
	if err == nil {
		m.tokens[p] = t
	}
	return t, err
}

// restart closes every connection, and with the last of them crypto11 finalizes the library.
func (m *module) restart() {
	for _, t := range m.tokens {
		_ = t.Close()
	}
	clear(m.tokens)
}

// slots lists the tokens that are present.
func (m *module) slots() (map[uint]p11.TokenInfo, error) {
	if m.library == nil {
		if m.library = p11.New(m.path); m.library == nil {
			return nil, errNoModule(m.path, errors.New("it is not a PKCS#11 library for this machine"))
		}
	}
	if len(m.tokens) == 0 {
		// crypto11 refuses a library that someone else has left initialized.
		if err := m.library.Initialize(); err != nil {
			return nil, err
		}
		defer func() { _ = m.library.Finalize() }()
	}
	ids, err := m.library.GetSlotList(true)
	slots := map[uint]p11.TokenInfo{}
	for _, id := range ids {
		// Someone else's unreadable card must not hide our token.
		if info, err := m.library.GetTokenInfo(id); err == nil && info.Flags&p11.CKF_TOKEN_INITIALIZED != 0 {
			slots[id] = info
		}
	}
	return slots, err
}

// checkModuleOwner keeps a service's user from running code as root. That user writes the key
// files, which name the module that a command under sudo loads.
func checkModuleOwner(module, dataDir string) error {
	dir, err := os.Stat(dataDir)
	if os.Geteuid() != 0 || os.IsNotExist(err) || err == nil && durable.Owner(dir) == 0 {
		return nil
	}
	for path := module; path != "/"; path = filepath.Dir(path) {
		if info, err := os.Lstat(path); err != nil || !onlyRootWrites(info) {
			return fault.KeyStore.Errorf("root does not load the PKCS#11 module %s: another user can change %s", module, path).
				Hint("run this as the owner of %s (`sudo -u USER`), or make that path root's alone", dataDir)
		}
	}
	return nil
}

// onlyRootWrites accepts a sticky directory too, since nobody else can replace root's files in it.
func onlyRootWrites(info fs.FileInfo) bool {
	return durable.Owner(info) == 0 && (info.Mode().Perm()&0o022 == 0 || info.IsDir() && info.Mode()&fs.ModeSticky != 0)
}
