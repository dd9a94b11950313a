package hubdir

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

const (
	attemptFile       = ".setup.pending"
	markerFile        = "setup.done"
	rootKeyFile       = "root.key"
	clusterSecretFile = "cluster.secret"
)

var _ ports.HubDir = (*Dir)(nil)

// attemptRecord lists the files that setup wrote, so that Abandon never removes an operator's.
type attemptRecord struct {
	ports.Attempt
	RootKey       bool `json:"root_key"`
	ClusterSecret bool `json:"cluster_secret"`
}

func (n attemptRecord) files() (names []string) {
	if n.RootKey {
		names = append(names, rootKeyFile)
	}
	if n.ClusterSecret {
		names = append(names, clusterSecretFile)
	}
	return names
}

// RootKeyPath is where a generated root's key stays until the operator moves it offline.
func (d *Dir) RootKeyPath() string { return d.file(rootKeyFile) }

// Begin implements ports.HubHome.
func (d *Dir) Begin(attempt ports.Attempt, files ports.SetupFiles) error {
	if err := d.Abandon(); err != nil {
		return err
	}
	record := attemptRecord{Attempt: attempt, RootKey: len(files.RootKey) > 0, ClusterSecret: files.ClusterSecret != ""}
	for _, name := range record.files() {
		if taken, err := d.has(name); err != nil {
			return err
		} else if taken {
			return fault.LocalState.Errorf("%s already exists, and setup would overwrite it", d.file(name)).Hint("move it elsewhere")
		}
	}
	content, err := json.Marshal(record)
	if err != nil {
		return err
	}
	if err := d.write(attemptFile, content); err != nil {
		return err
	}
	if record.RootKey {
		if err := d.write(rootKeyFile, files.RootKey); err != nil {
			return err
		}
	}
	settings := overlay{Hosts: files.Hosts, Database: files.Database}
	if record.ClusterSecret {
		settings.ClusterSecretFile = clusterSecretFile
		if err := d.write(clusterSecretFile, []byte(files.ClusterSecret+"\n")); err != nil {
			return err
		}
	}
	return d.writeOverlay(settings)
}

// Attempt implements ports.HubHome.
func (d *Dir) Attempt() (ports.Attempt, error) {
	record, err := d.readAttempt()
	return record.Attempt, err
}

// Abandon implements ports.HubHome. It removes the record last, so that it can be repeated after a kill.
func (d *Dir) Abandon() error {
	record, err := d.readAttempt()
	if errors.Is(err, ports.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	for _, name := range append(record.files(), overlayFile, attemptFile) {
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
		err = d.write(markerFile, []byte("This directory belongs to a deployment, so no Hub bootstraps another in it.\n"))
	}
	if err != nil {
		return err
	}
	return d.remove(attemptFile)
}

// IsSetUp implements ports.HubHome.
func (d *Dir) IsSetUp() (bool, error) { return d.has(markerFile) }

func (d *Dir) readAttempt() (record attemptRecord, err error) {
	content, err := d.read(attemptFile)
	if err == nil && json.Unmarshal(content, &record) != nil {
		err = fault.LocalState.Errorf("%s is damaged", d.file(attemptFile)).
			Hint("delete it; if an admin user was chosen at setup, check for it with `scout-hub user list`")
	}
	return record, err
}

const (
	overlayFile = "setup.toml"

	overlayHeading = "# Chosen when this Hub was set up. Flags, the environment and --config all beat this file.\n"
)

// overlay holds the settings chosen at setup. Any explicit config overrides them.
type overlay struct {
	Hosts    []string `toml:"host,omitempty"`
	Database string   `toml:"database,omitempty"`
	// ClusterSecretFile is kept relative to the directory, so that the directory can move.
	ClusterSecretFile string `toml:"cluster_secret_file,omitempty"`
}

// OverlayPath is the overlay's path, for messages.
func (d *Dir) OverlayPath() string { return d.file(overlayFile) }

func (d *Dir) writeOverlay(settings overlay) error {
	content, err := toml.Marshal(settings)
	if err != nil {
		return err
	}
	return d.write(overlayFile, append([]byte(overlayHeading), content...))
}

// Overlay returns the overlay's values by flag name, and none if there is no overlay.
func (d *Dir) Overlay() (map[string][]string, error) {
	content, err := d.read(overlayFile)
	if err != nil && !errors.Is(err, ports.ErrNotFound) {
		return nil, err
	}
	var settings overlay
	if err := toml.NewDecoder(bytes.NewReader(text.Decode(content))).DisallowUnknownFields().Decode(&settings); err != nil {
		return nil, d.badOverlay(err)
	}
	values := map[string][]string{}
	if len(settings.Hosts) > 0 {
		values["host"] = settings.Hosts
	}
	if settings.Database != "" {
		values["database"] = []string{settings.Database}
	}
	if path := settings.ClusterSecretFile; path != "" {
		if !filepath.IsAbs(path) {
			path = d.file(path)
		}
		values["cluster-secret-file"] = []string{path}
	}
	return values, nil
}

// badOverlay names the line but never quotes it, since it may hold the database's password.
func (d *Dir) badOverlay(err error) error {
	where := d.OverlayPath()
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		where = fmt.Sprintf("%s, line %d,", where, line)
	}
	return fault.LocalState.Errorf("%s is not as setup wrote it", where).
		Hint("it is TOML with only host, database and cluster_secret_file; other settings go in --config")
}
