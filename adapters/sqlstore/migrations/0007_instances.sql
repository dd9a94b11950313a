-- How an agent joined. A revoked agent that keeps its instance bars it, so a Hub that does not know these undoes no bar.
ALTER TABLE agents ADD COLUMN join_rule TEXT NOT NULL DEFAULT '';
ALTER TABLE agents ADD COLUMN instance TEXT NOT NULL DEFAULT '';
CREATE INDEX agents_by_instance ON agents (instance) WHERE instance <> '';

-- When the enrollment port last saw a joined agent.
ALTER TABLE agents ADD COLUMN contact_at BIGINT;

-- Hubs have been running from the one time to the other. No backup holds them.
ALTER TABLE changes ADD COLUMN running_since BIGINT;
ALTER TABLE changes ADD COLUMN running_at BIGINT;
