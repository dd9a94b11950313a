-- A chip is an instance even if its agent enrolled with a token.
CREATE INDEX agents_by_chip ON agents (chip) WHERE chip <> '';
