-- Digests and IDs are their usual text, and times are Unix seconds. Columns marked JSON hold the
-- protocol's own forms.

CREATE TABLE keys (
    position   INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    public_key TEXT NOT NULL -- PEM
) STRICT;

-- What makes a sealed tree a source or a package.
CREATE TABLE documents (
    kind      TEXT NOT NULL,
    digest    TEXT NOT NULL,
    tree      TEXT NOT NULL,
    sealed_at INTEGER NOT NULL,
    body      TEXT NOT NULL, -- JSON
    PRIMARY KEY (kind, digest)
) STRICT;
CREATE INDEX documents_by_tree ON documents (tree);

-- Never deleted, so that a request ID is never free again.
CREATE TABLE executions (
    id             TEXT PRIMARY KEY,
    request_id     TEXT UNIQUE,
    request_digest TEXT NOT NULL,
    project        TEXT,
    placement      TEXT,
    -- Set before each run is released. Without it, none of the job's code has run.
    run            TEXT,
    ended_at       INTEGER,
    warrant        TEXT,          -- JSON
    bindings       TEXT NOT NULL, -- JSON
    request        TEXT           -- JSON, for as long as the result is kept
) STRICT;
CREATE INDEX unfinished_executions ON executions (project, placement) WHERE ended_at IS NULL;

CREATE TABLE results (
    execution  TEXT PRIMARY KEY REFERENCES executions,
    project    TEXT REFERENCES projects ON DELETE CASCADE,
    placement  TEXT,
    conclusion TEXT NOT NULL, -- JSON
    FOREIGN KEY (project, placement) REFERENCES placements ON DELETE CASCADE
) STRICT;
CREATE INDEX results_by_scope ON results (project, placement);

-- Never deleted. A restored backup can bring another chain, so a sequence number may repeat.
CREATE TABLE receipts (
    execution TEXT PRIMARY KEY REFERENCES executions,
    sequence  INTEGER NOT NULL,
    digest    TEXT NOT NULL UNIQUE,
    envelope  TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX receipts_by_sequence ON receipts (sequence);

-- Ended jobs whose processes have not been seen gone.
CREATE TABLE unknowns (
    execution TEXT PRIMARY KEY REFERENCES executions,
    reason    TEXT NOT NULL
) STRICT;

CREATE TABLE projects (
    name          TEXT PRIMARY KEY,
    owner         TEXT NOT NULL,
    storage_quota INTEGER NOT NULL,
    slots         INTEGER NOT NULL,
    -- The newest cursor whose event is gone.
    events_floor  INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE placements (
    project  TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
    name     TEXT NOT NULL,
    revision TEXT,
    setting  TEXT NOT NULL, -- JSON
    PRIMARY KEY (project, name)
) STRICT;

CREATE TABLE applied_inputs (
    project   TEXT NOT NULL,
    placement TEXT NOT NULL,
    operation TEXT NOT NULL,
    digest    TEXT NOT NULL,
    -- The last job that was accepted with them. Its result does not expire.
    execution TEXT,
    inputs    TEXT NOT NULL, -- JSON
    PRIMARY KEY (project, placement, operation),
    FOREIGN KEY (project, placement) REFERENCES placements ON DELETE CASCADE
) STRICT;

CREATE TABLE revisions (
    id        TEXT PRIMARY KEY,
    project   TEXT NOT NULL,
    placement TEXT NOT NULL,
    number    INTEGER NOT NULL,
    body      TEXT NOT NULL, -- JSON
    UNIQUE (project, placement, number),
    FOREIGN KEY (project, placement) REFERENCES placements ON DELETE CASCADE
) STRICT;

CREATE TABLE assets (
    id        TEXT PRIMARY KEY,
    project   TEXT REFERENCES projects ON DELETE CASCADE,
    execution TEXT NOT NULL,
    body      TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX assets_by_project ON assets (project, id);
CREATE INDEX unowned_assets ON assets (execution) WHERE project IS NULL;

-- Never deleted, so that no backup can undo a revocation.
CREATE TABLE grants (
    id      TEXT PRIMARY KEY,
    project TEXT NOT NULL,
    body    TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX grants_by_project ON grants (project);

CREATE TABLE events (
    cursor  INTEGER PRIMARY KEY AUTOINCREMENT,
    project TEXT NOT NULL REFERENCES projects ON DELETE CASCADE,
    body    TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX events_by_project ON events (project, cursor);

-- What collection must keep. A holder is the ID of a job, revision, asset or grant, or a
-- placement's two names as a JSON array. Bytes count toward the quota of the project, if any.
CREATE TABLE holds (
    holder  TEXT NOT NULL,
    digest  TEXT NOT NULL,
    project TEXT,
    bytes   INTEGER NOT NULL,
    PRIMARY KEY (holder, digest)
) STRICT, WITHOUT ROWID;
CREATE INDEX holds_by_digest ON holds (digest);
CREATE INDEX holds_by_project ON holds (project, digest, bytes) WHERE project NOT NULL;

CREATE TRIGGER result_deleted AFTER DELETE ON results BEGIN
    DELETE FROM holds WHERE holder = old.execution;
    DELETE FROM assets WHERE project IS NULL AND execution = old.execution;
    UPDATE executions SET request = NULL WHERE id = old.execution;
END;
CREATE TRIGGER revision_deleted AFTER DELETE ON revisions BEGIN
    DELETE FROM holds WHERE holder = old.id;
END;
CREATE TRIGGER asset_deleted AFTER DELETE ON assets BEGIN
    DELETE FROM holds WHERE holder = old.id;
END;
CREATE TRIGGER placement_deleted AFTER DELETE ON placements BEGIN
    DELETE FROM holds WHERE holder = json_array(old.project, old.name);
END;
