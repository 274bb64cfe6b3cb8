ALTER TABLE keys ADD COLUMN revoked_at INTEGER;

-- Never deleted, so that a block holds and a name's earlier versions are known.
CREATE TABLE runtimes (
    digest   TEXT PRIMARY KEY,
    body     TEXT NOT NULL, -- JSON
    manifest TEXT           -- JSON
) STRICT;

-- What a job's sandbox held, for as long as its result is kept.
CREATE TABLE setups (
    execution TEXT PRIMARY KEY REFERENCES executions,
    body      TEXT NOT NULL -- JSON
) STRICT;
CREATE TRIGGER setup_expired AFTER DELETE ON results BEGIN
    DELETE FROM setups WHERE execution = old.execution;
END;

CREATE INDEX executions_by_project ON executions (project) WHERE project NOT NULL;

-- The size of its output values, which counts toward its project's quota.
ALTER TABLE results ADD COLUMN value_bytes INTEGER NOT NULL DEFAULT 0;
CREATE INDEX values_by_project ON results (project, value_bytes) WHERE value_bytes > 0;

-- A restore can bring a job's real ending after it was given another. The receipt that gives way
-- then belongs to no job, and stays for the chain's sake.
ALTER TABLE receipts RENAME TO earlier_receipts;
CREATE TABLE receipts (
    execution TEXT UNIQUE REFERENCES executions,
    sequence  INTEGER NOT NULL,
    digest    TEXT NOT NULL UNIQUE,
    envelope  TEXT NOT NULL -- JSON
) STRICT;
INSERT INTO receipts SELECT * FROM earlier_receipts ORDER BY rowid;
DROP TABLE earlier_receipts;
CREATE INDEX receipts_by_sequence ON receipts (sequence);
