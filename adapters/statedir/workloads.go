package statedir

import (
	"cmp"
	"errors"
	"io/fs"
	"os"

	"cyphers.example/scout/ports"
)

// workloadsFile is no part of the identity: if it is lost or damaged, Scout fetches its content again.
const workloadsFile = ".workloads"

var _ ports.WorkloadDir = (*Dir)(nil)

// LoadWorkloads implements ports.WorkloadDir.
func (d *Dir) LoadWorkloads() ([]byte, error) { return d.read(workloadsFile) }

// HasWorkloads implements ports.WorkloadDir.
func (d *Dir) HasWorkloads() bool { return d.has(workloadsFile) }

func (d *Dir) has(name string) bool {
	_, err := d.root.Lstat(name)
	return !errors.Is(err, fs.ErrNotExist)
}

// SaveWorkloads implements ports.WorkloadDir.
func (d *Dir) SaveWorkloads(content []byte) error {
	if err := d.checkNotTaken(); err != nil {
		return err
	}
	return d.write(workloadsFile, content)
}

// DeleteWorkloads implements ports.WorkloadDir.
func (d *Dir) DeleteWorkloads() error {
	if !d.has(workloadsFile) && !d.has(stagedPrefix+workloadsFile) {
		return nil
	}
	if err := d.checkNotTaken(); err != nil {
		return err
	}
	return cmp.Or(d.remove(workloadsFile, stagedPrefix+workloadsFile), d.sync())
}

// PeekWorkloads is LoadWorkloads without the lock. It returns nil if the file cannot be read.
func PeekWorkloads(path string) []byte {
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil
	}
	defer root.Close()
	content, _ := root.ReadFile(workloadsFile)
	return content
}
