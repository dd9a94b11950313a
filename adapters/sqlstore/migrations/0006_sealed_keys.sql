-- A Hub that does not know these two asks for more proof, never for less.
ALTER TABLE tokens ADD COLUMN allow_sealed BOOLEAN NOT NULL DEFAULT FALSE;
ALTER TABLE tokens ADD COLUMN no_ek_cert BOOLEAN NOT NULL DEFAULT FALSE;

-- The agent's chip only seals its key.
ALTER TABLE agents ADD COLUMN sealed BOOLEAN NOT NULL DEFAULT FALSE;
-- The PCR selection that the host reported with its latest request, a bit for each PCR.
ALTER TABLE agents ADD COLUMN pcrs BIGINT NOT NULL DEFAULT 0;
