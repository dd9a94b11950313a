-- No backup holds these two, so a restore ends every session.
CREATE TABLE sessions (
    seq        INTEGER PRIMARY KEY,
    digest     TEXT NOT NULL UNIQUE,
    name       TEXT NOT NULL,
    full_name  TEXT NOT NULL,
    role       TEXT NOT NULL,
    login      TEXT NOT NULL, -- changes with the password, the role and the SSO settings
    created_at BIGINT NOT NULL,
    expires_at BIGINT NOT NULL
);
CREATE INDEX sessions_by_name ON sessions (name, seq);

CREATE TABLE used_id_tokens (
    digest     TEXT NOT NULL PRIMARY KEY,
    keep_until BIGINT NOT NULL
);

-- An event's seq is its id. A refusal whose count has grown past told moves to a new seq, and keeps its first.
ALTER TABLE events ADD COLUMN told BIGINT;
ALTER TABLE events ADD COLUMN first_seq BIGINT;
CREATE INDEX events_untold ON events (told) WHERE count > told;

ALTER TABLE events ADD COLUMN actor_name TEXT;

ALTER TABLE nodes ADD COLUMN warnings TEXT NOT NULL DEFAULT 'null'; -- JSON
