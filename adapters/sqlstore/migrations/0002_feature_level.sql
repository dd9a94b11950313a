-- A Hub that does not know this column leaves it at 0.
ALTER TABLE nodes ADD COLUMN feature_level BIGINT NOT NULL DEFAULT 0;
