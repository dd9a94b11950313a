package hubdir

import (
	"bytes"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/pelletier/go-toml/v2"

	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/text"
	"cyphers.example/scout/ports"
)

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
