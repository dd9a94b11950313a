-- What operators' edits add to an agent's binding. A Hub that does not know a column leaves it as it is.
ALTER TABLE agents ADD COLUMN assignment TEXT NOT NULL DEFAULT '{}'; -- JSON

-- The change counter at the agent's last assignment, by which every Hub finds the agents that have a new one.
ALTER TABLE agents ADD COLUMN assigned_change BIGINT;
CREATE INDEX agents_assigned ON agents (assigned_change) WHERE assigned_change IS NOT NULL;
