-- Times are milliseconds since 1970, in UTC. Serials are hex. A seq keeps the order of
-- insertion, which a clock does not; nothing refers to one.

-- One row. Every Hub polls it to learn of new documents and revocations.
CREATE TABLE changes (
    counter BIGINT NOT NULL
);
INSERT INTO changes (counter) VALUES (0);

CREATE TABLE documents (
    name    TEXT NOT NULL PRIMARY KEY,
    version BIGINT NOT NULL,
    body    BLOB NOT NULL
);

CREATE TABLE tokens (
    seq         INTEGER PRIMARY KEY,
    id          TEXT NOT NULL UNIQUE,
    digest      TEXT NOT NULL UNIQUE,
    created_at  BIGINT NOT NULL,
    created_by  TEXT NOT NULL,
    expires_at  BIGINT NOT NULL,
    uses        BIGINT NOT NULL,
    used        BIGINT NOT NULL,
    revoked     BOOLEAN NOT NULL,
    binding     TEXT NOT NULL, -- JSON
    recovers    TEXT,          -- the agent of a recovery token
    require_tpm BOOLEAN NOT NULL,
    chip        TEXT NOT NULL
);
CREATE INDEX tokens_by_agent ON tokens (recovers) WHERE recovers IS NOT NULL;

-- SQLite keeps this table and the sightings in the order of their ids, which is how they are listed.
CREATE TABLE agents (
    id                 TEXT NOT NULL PRIMARY KEY,
    revision           BIGINT NOT NULL,
    name               TEXT NOT NULL,
    hostname           TEXT NOT NULL,
    segment            TEXT NOT NULL,
    location           TEXT NOT NULL,
    labels             TEXT NOT NULL, -- JSON
    binding            TEXT NOT NULL, -- JSON
    chip               TEXT NOT NULL,
    -- The current certificate, and the last moment for a first try to rotate it.
    serial             TEXT NOT NULL,
    ca                 TEXT NOT NULL,
    not_before         BIGINT,
    not_after          BIGINT,
    rotate_by          BIGINT,
    highest_generation BIGINT NOT NULL,
    floor_generation   BIGINT NOT NULL,
    enrolled_at        BIGINT,
    seen_at            BIGINT,
    revoked_at         BIGINT,
    clone_suspected    BOOLEAN NOT NULL,
    pruned             BOOLEAN NOT NULL
) WITHOUT ROWID;

CREATE TABLE certificates (
    seq          INTEGER PRIMARY KEY,
    agent_id     TEXT NOT NULL,
    serial       TEXT NOT NULL UNIQUE,
    ca           TEXT NOT NULL,
    not_before   BIGINT,
    not_after    BIGINT,
    state        TEXT NOT NULL, -- candidate, active, retired or revoked
    issued_at    BIGINT,
    ended_at     BIGINT,
    -- These three are emptied when the agent is pruned.
    public_key   TEXT NOT NULL,
    token_digest TEXT NOT NULL,
    der          BLOB
);
CREATE INDEX certificates_by_agent ON certificates (agent_id, state);
CREATE INDEX certificates_revoked ON certificates (ca, not_after) WHERE state = 'revoked';

CREATE TABLE hub_certificates (
    serial     TEXT NOT NULL PRIMARY KEY,
    ca         TEXT NOT NULL,
    not_after  BIGINT NOT NULL,
    revoked_at BIGINT
);

CREATE TABLE sightings (
    agent_id  TEXT NOT NULL PRIMARY KEY,
    seen_at   BIGINT NOT NULL,
    heartbeat TEXT NOT NULL -- JSON
) WITHOUT ROWID;

CREATE TABLE reports (
    agent_id    TEXT NOT NULL,
    kind        TEXT NOT NULL,
    received_at BIGINT NOT NULL,
    body        BLOB NOT NULL,
    PRIMARY KEY (agent_id, kind)
);

CREATE TABLE events (
    seq      INTEGER PRIMARY KEY,
    at       BIGINT NOT NULL,
    action   TEXT NOT NULL,
    actor    TEXT NOT NULL,
    address  TEXT NOT NULL,
    agent_id TEXT,
    detail   TEXT NOT NULL,
    count    BIGINT NOT NULL,
    tally    TEXT -- what the repeats of a refusal have in common
);
CREATE INDEX events_by_time ON events (at, seq);
CREATE INDEX events_by_agent ON events (agent_id, at, seq) WHERE agent_id IS NOT NULL;
CREATE UNIQUE INDEX events_by_tally ON events (tally) WHERE tally IS NOT NULL;

CREATE TABLE nodes (
    id      TEXT NOT NULL PRIMARY KEY,
    name    TEXT NOT NULL,
    seen_at BIGINT NOT NULL,
    keys    TEXT NOT NULL, -- JSON
    serials TEXT NOT NULL  -- JSON
);
