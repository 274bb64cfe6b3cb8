-- Digests and IDs are their usual text. Columns marked JSON hold the protocol's own forms.

CREATE TABLE keys (
    position   INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    public_key TEXT NOT NULL -- PEM
) STRICT;

-- What makes a sealed tree a source or a package.
CREATE TABLE documents (
    kind   TEXT NOT NULL,
    digest TEXT NOT NULL,
    body   TEXT NOT NULL, -- JSON
    PRIMARY KEY (kind, digest)
) STRICT;

CREATE TABLE executions (
    id             TEXT PRIMARY KEY,
    request_id     TEXT UNIQUE,
    request_digest TEXT NOT NULL,
    -- Set before the run is released. Without it, none of the job's code has run.
    run            TEXT,
    ended          INTEGER NOT NULL DEFAULT FALSE,
    bindings       TEXT NOT NULL, -- JSON
    request        TEXT NOT NULL  -- JSON
) STRICT;

CREATE INDEX unfinished_executions ON executions (ended) WHERE NOT ended;

CREATE TABLE results (
    execution  TEXT PRIMARY KEY REFERENCES executions,
    conclusion TEXT NOT NULL -- JSON
) STRICT;

CREATE TABLE receipts (
    sequence  INTEGER PRIMARY KEY,
    execution TEXT NOT NULL UNIQUE REFERENCES executions,
    digest    TEXT NOT NULL,
    envelope  TEXT NOT NULL -- JSON
) STRICT;
