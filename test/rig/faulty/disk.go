// Package faulty makes a real data directory or key store fail when a test says so.
package faulty

import (
	"io/fs"
	"sync"
	"syscall"

	"cyphers.example/scout/adapters/statedir"
)

// Manner is how a step fails.
type Manner string

// The manners.
const (
	Refused Manner = "refused" // the step does nothing, and later ones work
	Lied    Manner = "lied"    // the step is done, yet reports an error
	Killed  Manner = "killed"  // neither this step nor any later one happens; a write stops halfway
)

// Manners lists them all.
func Manners() []Manner { return []Manner{Refused, Lied, Killed} }

// Disk wraps a directory's steps: pass its Wrap to Intercept. The zero Disk fails none.
type Disk struct {
	// FailAt is the step that fails, counted from 1.
	FailAt int
	Manner Manner

	mu    sync.Mutex
	real  statedir.Files
	steps []string
	full  bool
}

// Wrap puts the Disk before the real steps.
func (d *Disk) Wrap(files statedir.Files) statedir.Files {
	d.real = files
	return d
}

// Steps lists the steps so far, such as "sync ." or "rename a b".
func (d *Disk) Steps() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.steps
}

// Struck reports whether the step that fails was reached.
func (d *Disk) Struck() bool { return len(d.Steps()) >= d.FailAt }

// SetFull makes every write fail, or work again.
func (d *Disk) SetFull(full bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.full = full
}

// Write implements statedir.Files.
func (d *Disk) Write(name string, content []byte, mode fs.FileMode) error {
	return d.step("write "+name, func() error {
		if d.full {
			return syscall.ENOSPC
		}
		return d.real.Write(name, content, mode)
	}, func() { _ = d.real.Write(name, content[:len(content)/2], mode) })
}

// Sync implements statedir.Files.
func (d *Disk) Sync(name string) error {
	return d.step("sync "+name, func() error { return d.real.Sync(name) }, func() {})
}

// Rename implements statedir.Files.
func (d *Disk) Rename(from, to string) error {
	return d.step("rename "+from+" "+to, func() error { return d.real.Rename(from, to) }, func() {})
}

// Remove implements statedir.Files.
func (d *Disk) Remove(name string) error {
	return d.step("remove "+name, func() error { return d.real.Remove(name) }, func() {})
}

func (d *Disk) step(what string, whole func() error, half func()) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.steps = append(d.steps, what)
	switch at := len(d.steps); {
	case d.FailAt == 0 || at < d.FailAt || at > d.FailAt && d.Manner != Killed:
		return whole()
	case d.Manner == Lied:
		_ = whole()
	case d.Manner == Killed && at == d.FailAt:
		half()
	}
	return syscall.EIO
}
