-- Each row is deleted once its certificate has expired.
CREATE TABLE workload_certificates (
    serial        TEXT NOT NULL PRIMARY KEY,
    agent_id      TEXT NOT NULL,
    name          TEXT NOT NULL, -- of the rule
    content       TEXT NOT NULL, -- a digest of the names, the key type and the life
    rules_version BIGINT NOT NULL,
    ca            TEXT NOT NULL,
    issued_at     BIGINT NOT NULL,
    not_after     BIGINT NOT NULL,
    revoked_at    BIGINT
) WITHOUT ROWID;
-- It answers the count before each issuance by itself. The rows of one agent are spread over the whole table.
CREATE INDEX workload_certificates_by_agent ON workload_certificates (agent_id, name, content, issued_at, not_after, revoked_at);
CREATE INDEX workload_certificates_by_expiry ON workload_certificates (not_after);
CREATE INDEX workload_certificates_revoked ON workload_certificates (ca, revoked_at) WHERE revoked_at IS NOT NULL;
