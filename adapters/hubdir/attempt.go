package hubdir

import (
	"encoding/json"
	"errors"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/ports"
)

const (
	noteFile          = ".setup.pending"
	markerFile        = "setup.done"
	rootKeyFile       = "root.key"
	clusterSecretFile = "cluster.secret"
)

var _ ports.HubHome = (*Dir)(nil)

// note lists the attempt's files, so that abandoning it never removes one of the operator's.
type note struct {
	ports.Attempt
	RootKey       bool `json:"root_key"`
	ClusterSecret bool `json:"cluster_secret"`
}

func (n note) files() (names []string) {
	if n.RootKey {
		names = append(names, rootKeyFile)
	}
	if n.ClusterSecret {
		names = append(names, clusterSecretFile)
	}
	return names
}

// RootKeyPath is where a generated root's key is left for the operator to take away.
func (d *Dir) RootKeyPath() string { return d.file(rootKeyFile) }

// Begin implements ports.HubHome.
func (d *Dir) Begin(attempt ports.Attempt, files ports.Belongings) error {
	if err := d.Abandon(); err != nil {
		return err
	}
	noted := note{Attempt: attempt, RootKey: len(files.RootKey) > 0, ClusterSecret: files.ClusterSecret != ""}
	for _, name := range noted.files() {
		if taken, err := d.has(name); err != nil {
			return err
		} else if taken {
			return fault.LocalState.Errorf("%s already exists, and setup would overwrite it", d.file(name)).Hint("move it away")
		}
	}
	content, err := json.Marshal(noted)
	if err != nil {
		return err
	}
	if err := d.write(noteFile, content); err != nil {
		return err
	}
	if noted.RootKey {
		if err := d.write(rootKeyFile, files.RootKey); err != nil {
			return err
		}
	}
	settings := overlay{Hosts: files.Hosts, Database: files.Database}
	if noted.ClusterSecret {
		settings.ClusterSecretFile = clusterSecretFile
		if err := d.write(clusterSecretFile, []byte(files.ClusterSecret+"\n")); err != nil {
			return err
		}
	}
	return d.writeOverlay(settings)
}

// Attempt implements ports.HubHome.
func (d *Dir) Attempt() (ports.Attempt, error) {
	noted, err := d.readNote()
	return noted.Attempt, err
}

// Abandon implements ports.HubHome. The note goes last, so that a kill leaves it to be done again.
func (d *Dir) Abandon() error {
	noted, err := d.readNote()
	if errors.Is(err, ports.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	for _, name := range append(noted.files(), overlayFile, noteFile) {
		if err := d.remove(name); err != nil {
			return err
		}
	}
	return nil
}

// Finish implements ports.HubHome.
func (d *Dir) Finish() error {
	done, err := d.IsSetUp()
	if err == nil && !done {
		err = d.write(markerFile, []byte("This directory belongs to a deployment, so no Hub founds another in it.\n"))
	}
	if err != nil {
		return err
	}
	return d.remove(noteFile)
}

// IsSetUp implements ports.HubHome.
func (d *Dir) IsSetUp() (bool, error) { return d.has(markerFile) }

func (d *Dir) readNote() (noted note, err error) {
	content, err := d.read(noteFile)
	if err == nil && json.Unmarshal(content, &noted) != nil {
		err = fault.LocalState.Errorf("%s is damaged", d.file(noteFile)).
			Hint("delete it; if an admin user was chosen at setup, check for it with `scout-hub user list`")
	}
	return noted, err
}
