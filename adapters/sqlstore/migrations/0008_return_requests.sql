-- The agent's request to come back by its TPM, with any approval of it.
ALTER TABLE agents ADD COLUMN return_request TEXT NOT NULL DEFAULT 'null'; -- JSON
CREATE INDEX agents_returning ON agents (id) WHERE return_request <> 'null';
