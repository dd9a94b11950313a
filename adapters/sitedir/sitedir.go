// Package sitedir writes the workloads' public keys as static files, for a web server or a bucket.
package sitedir

import (
	"os"
	"path/filepath"

	"cyphers.example/scout/adapters/internal/durable"
	"cyphers.example/scout/domain/fault"
	"cyphers.example/scout/domain/workload"
)

// Write replaces each file whole, and returns their paths. It leaves other files alone.
func Write(dir string, published workload.Published) (paths []string, err error) {
	bodies := map[string][]byte{}
	for _, format := range workload.Formats() {
		path := filepath.Join(dir, format.Path())
		if bodies[path], err = published.Encode(format); err != nil {
			return nil, err
		}
		paths = append(paths, path)
	}
	for _, path := range paths {
		if err = os.MkdirAll(filepath.Dir(path), 0o755); err == nil {
			err = durable.WriteFile(path, bodies[path], 0o644)
		}
		if err != nil {
			return nil, fault.LocalState.Errorf("cannot write the site: %w", err).Hint("name a directory that this user can write")
		}
	}
	return paths, nil
}
