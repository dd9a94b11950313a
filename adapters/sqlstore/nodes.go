package sqlstore

import (
	"context"

	"cyphers.example/scout/ports"
)

// Announce implements ports.Nodes.
func (s *Store) Announce(ctx context.Context, node ports.Node) error {
	return s.writeAll(ctx, do(`INSERT INTO nodes (id, name, seen_at, keys, serials, feature_level, warnings) VALUES ($1, $2, $3, $4, $5, $6, $7)
		ON CONFLICT (id) DO UPDATE SET name = excluded.name, seen_at = excluded.seen_at, keys = excluded.keys, serials = excluded.serials,
		feature_level = excluded.feature_level, warnings = excluded.warnings`,
		text(node.ID), text(node.Name), node.SeenAt.UnixMilli(), jsonText(node.Keys), jsonText(node.Serials), int64(node.FeatureLevel), jsonText(node.Warnings)))
}

// Leave implements ports.Nodes.
func (s *Store) Leave(ctx context.Context, id ports.NodeID) error {
	return s.writeAll(ctx, do(`DELETE FROM nodes WHERE id = $1`, text(id)))
}

// RemoveNode implements ports.DeadNodes.
func (s *Store) RemoveNode(ctx context.Context, node ports.Node) error {
	return s.writeAll(ctx, do(`DELETE FROM nodes WHERE id = $1 AND seen_at = $2`, text(node.ID), node.SeenAt.UnixMilli()))
}

// Nodes implements ports.Nodes. They are in the order of their ids.
func (s *Store) Nodes(ctx context.Context) ([]ports.Node, error) {
	return lookup(ctx, s, func(n *ports.Node) []any {
		return []any{asText(&n.ID), &n.Name, asTime(&n.SeenAt), asJSON(&n.Keys), asJSON(&n.Serials), &n.FeatureLevel, asJSON(&n.Warnings)}
	}, `SELECT id, name, seen_at, keys, serials, feature_level, warnings FROM nodes ORDER BY id`)
}
