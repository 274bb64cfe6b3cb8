-- The result that answers a build or a pinned fetch with this key.
CREATE TABLE cached (
    key       TEXT PRIMARY KEY,
    execution TEXT NOT NULL REFERENCES results ON DELETE CASCADE
) STRICT;
CREATE INDEX cached_by_execution ON cached (execution);

-- What fetches have used, or may have. It outlasts its project, so deleting one resets nothing.
CREATE TABLE traffic (
    execution   TEXT PRIMARY KEY,
    project     TEXT,
    at          INTEGER NOT NULL,
    requests    INTEGER NOT NULL,
    bytes       INTEGER NOT NULL,
    is_measured INTEGER NOT NULL
) STRICT;
CREATE INDEX traffic_by_project ON traffic (project, at);
