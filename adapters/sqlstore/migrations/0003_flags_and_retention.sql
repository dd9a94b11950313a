-- An agent's flags other than clone_suspected. A Hub that does not know a column leaves it as it is.
ALTER TABLE agents ADD COLUMN flags TEXT NOT NULL DEFAULT 'null'; -- JSON

-- A revocation rewrites a bounded number of rows. The agent's other retired certificates count as revoked
-- if their serials sort below this.
ALTER TABLE agents ADD COLUMN revoked_below TEXT NOT NULL DEFAULT '';
ALTER TABLE agents ADD COLUMN revoked_below_at BIGINT;
CREATE INDEX agents_revoked_below ON agents (id) WHERE revoked_below <> '';

CREATE INDEX certificates_ended ON certificates (not_after, seq) WHERE state IN ('retired', 'revoked');

-- The time by which ages are measured. It starts from what was written last, since this Hub's clock may be wrong.
ALTER TABLE changes ADD COLUMN retention_clock BIGINT;
UPDATE changes SET retention_clock = COALESCE(
    (SELECT at FROM events ORDER BY seq DESC LIMIT 1), (SELECT issued_at FROM certificates ORDER BY seq DESC LIMIT 1));
