package sqlstore

import (
	"context"
	"errors"

	"cyphers.example/scout/domain/audit"
	"cyphers.example/scout/ports"
)

var countChange = do(`UPDATE changes SET counter = counter + 1`)

// Changes implements ports.Documents.
func (s *Store) Changes(ctx context.Context) (int64, error) {
	return lookupOne(ctx, s, itself[int64], `SELECT counter FROM changes`)
}

// Document implements ports.Documents.
func (s *Store) Document(ctx context.Context, name ports.DocumentName) (ports.Document, error) {
	doc, err := lookupOne(ctx, s, func(d *ports.Document) []any { return []any{&d.Version, &d.Body} },
		`SELECT version, body FROM documents WHERE name = $1`, text(name))
	if errors.Is(err, ports.ErrNotFound) {
		return ports.Document{}, nil
	}
	return doc, err
}

// PutDocument implements ports.Documents.
func (s *Store) PutDocument(ctx context.Context, name ports.DocumentName, doc ports.Document, events ...audit.Event) error {
	return s.writeAll(ctx, append([]statement{putDocument(name, doc).orRefuse(ports.ErrConflict), countChange}, insertEvents(events...)...)...)
}

func putDocument(name ports.DocumentName, doc ports.Document) statement {
	put := do(`UPDATE documents SET version = $2, body = $3 WHERE name = $1 AND version + 1 = $2`, text(name), doc.Version+1, blob(doc.Body))
	if doc.Version == 0 {
		put.query = `INSERT INTO documents (name, version, body) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`
	}
	return put
}

// PutDocuments implements ports.DocumentSets.
func (s *Store) PutDocuments(ctx context.Context, docs map[ports.DocumentName]ports.Document, events ...audit.Event) error {
	return s.write(ctx, func(tx *transaction) error {
		steps := append(insertEvents(events...), countChange)
		for name, doc := range docs {
			stored, err := tx.number(`SELECT COALESCE(MAX(version), 0) FROM documents WHERE name = $1`, text(name))
			if err != nil {
				return err
			}
			if stored != doc.Version {
				return refusal{ports.ErrConflict}
			}
			steps = append(steps, putDocument(name, doc))
		}
		return tx.execAll(steps...)
	})
}
