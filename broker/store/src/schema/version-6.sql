-- Creates the oldest released version of the database. Later versions are migrations from this one.
-- Digests and IDs are stored as their usual text, and times as Unix seconds.

-- The public half of every key that has signed receipts. The key with the highest position signs.
CREATE TABLE keys (
    position   INTEGER PRIMARY KEY,
    id         TEXT NOT NULL UNIQUE,
    public_key TEXT NOT NULL, -- PEM
    revoked_at INTEGER
) STRICT;

-- A row is never deleted, so that a block outlasts the runtime's removal.
CREATE TABLE runtimes (
    digest   TEXT PRIMARY KEY,
    body     TEXT NOT NULL, -- JSON
    manifest TEXT           -- JSON
) STRICT;

-- Each row describes a sealed tree as a source, a preview or a package.
CREATE TABLE documents (
    kind      TEXT NOT NULL,
    digest    TEXT NOT NULL,
    tree      TEXT NOT NULL,
    sealed_at INTEGER NOT NULL,
    body      TEXT NOT NULL, -- JSON
    PRIMARY KEY (kind, digest)
) STRICT;
CREATE INDEX documents_by_tree ON documents (tree);

-- Every job. A row is never deleted, so that a request ID is never free again.
CREATE TABLE executions (
    id             TEXT PRIMARY KEY,
    request_id     TEXT UNIQUE,
    request_digest TEXT NOT NULL,
    project        TEXT,
    placement      TEXT,
    -- A run's ID is committed before the run is released, so NULL means that no code has run.
    run            TEXT,
    ended_at       INTEGER,
    warrant        TEXT,          -- JSON: the job's preconditions, until it ends
    bindings       TEXT NOT NULL, -- JSON
    request        TEXT           -- JSON, for as long as the result is kept
) STRICT;
CREATE INDEX unfinished_executions ON executions (project, placement) WHERE ended_at IS NULL;
CREATE INDEX executions_by_project ON executions (project) WHERE project NOT NULL;

-- The files that a job's sandbox was given, so that the admin can open a shell with the same ones.
CREATE TABLE setups (
    execution TEXT PRIMARY KEY REFERENCES executions,
    body      TEXT NOT NULL -- JSON
) STRICT;

CREATE TABLE results (
    execution   TEXT PRIMARY KEY REFERENCES executions,
    project     TEXT REFERENCES projects ON DELETE CASCADE,
    placement   TEXT,
    conclusion  TEXT NOT NULL, -- JSON
    -- The size of the output values, which counts toward the project's quota.
    value_bytes INTEGER NOT NULL DEFAULT 0,
    FOREIGN KEY (project, placement) REFERENCES placements ON DELETE CASCADE
) STRICT;
CREATE INDEX results_by_scope ON results (project, placement);
CREATE INDEX values_by_project ON results (project, value_bytes) WHERE value_bytes > 0;

-- A row is never deleted. A restored backup can bring another chain, so a sequence number may
-- repeat. It can also bring a job's real end, and the receipt that gives way then names no job.
CREATE TABLE receipts (
    execution TEXT UNIQUE REFERENCES executions,
    sequence  INTEGER NOT NULL,
    digest    TEXT NOT NULL UNIQUE,
    envelope  TEXT NOT NULL -- JSON
) STRICT;
CREATE INDEX receipts_by_sequence ON receipts (sequence);

-- The jobs that have ended although their processes have not been seen gone.
CREATE TABLE unknowns (
    execution TEXT PRIMARY KEY REFERENCES executions,
    reason    TEXT NOT NULL
) STRICT;

-- The result that answers a build or a pinned fetch with this key.
CREATE TABLE cached (
    key       TEXT PRIMARY KEY,
    execution TEXT NOT NULL REFERENCES results ON DELETE CASCADE
) STRICT;
CREATE INDEX cached_by_execution ON cached (execution);

-- The job in which a desktop tool passed its acceptance check. A restore brings none of these.
CREATE TABLE acceptances (
    subject   TEXT PRIMARY KEY,
    execution TEXT NOT NULL REFERENCES executions
) STRICT;

-- What each fetch has used or reserved. A row outlasts its project, so deleting one resets nothing.
CREATE TABLE traffic (
    execution   TEXT PRIMARY KEY,
    project     TEXT,
    at          INTEGER NOT NULL,
    requests    INTEGER NOT NULL,
    bytes       INTEGER NOT NULL,
    is_measured INTEGER NOT NULL
) STRICT;
CREATE INDEX traffic_by_project ON traffic (project, at);

CREATE TABLE projects (
    name          TEXT PRIMARY KEY,
    owner         TEXT NOT NULL,
    storage_quota INTEGER NOT NULL,
    slots         INTEGER NOT NULL,
    -- The newest cursor whose event has expired.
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
    -- The last job that was accepted for this operation. Its result does not expire.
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

-- A row is never deleted, so that no backup can undo a revocation.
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

-- What the next review of a package starts from.
CREATE TABLE dossiers (
    package TEXT PRIMARY KEY,
    body    TEXT NOT NULL -- JSON
) STRICT;

-- No column names the profile, because the package's digest covers it.
CREATE TABLE admissions (
    package TEXT NOT NULL,
    runtime TEXT NOT NULL,
    receipt TEXT NOT NULL,
    PRIMARY KEY (package, runtime)
) STRICT;

CREATE TABLE withdrawals (
    package TEXT PRIMARY KEY,
    reason  TEXT NOT NULL
) STRICT;

CREATE TABLE authoring_grants (
    id   TEXT PRIMARY KEY,
    body TEXT NOT NULL -- JSON
) STRICT;

-- The spending ledger. A row is never deleted, so that no limit is ever reset.
CREATE TABLE turns (
    id         TEXT PRIMARY KEY,
    body       TEXT NOT NULL, -- JSON
    candidate  TEXT AS (body ->> 'candidate'),
    repository TEXT AS (body ->> 'repository'),
    git_tree   TEXT AS (body ->> 'gitTree'),
    state      TEXT AS (body ->> 'state')
) STRICT;
CREATE INDEX turns_by_candidate ON turns (candidate);
CREATE INDEX turns_by_repository ON turns (repository);
CREATE INDEX turns_by_git_tree ON turns (git_tree);

CREATE TABLE candidates (
    id         TEXT PRIMARY KEY,
    request_id TEXT UNIQUE,
    project    TEXT REFERENCES projects ON DELETE CASCADE,
    -- This is NULL while the candidate runs or waits.
    ended_at   INTEGER,
    body       TEXT NOT NULL -- JSON
) STRICT;

-- A hold keeps a blob or a tree from being collected. The holder is the ID of another record, or a
-- placement's two names as a JSON array. The bytes count toward the project's quota, if one is named.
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
CREATE TRIGGER setup_expired AFTER DELETE ON results BEGIN
    DELETE FROM setups WHERE execution = old.execution;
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
CREATE TRIGGER candidate_deleted AFTER DELETE ON candidates BEGIN
    DELETE FROM holds WHERE holder = old.id;
END;
CREATE TRIGGER dossier_deleted AFTER DELETE ON dossiers BEGIN
    DELETE FROM holds WHERE holder = old.package;
END;

-- A running total of what each project stores, so that no save has to add up the whole history.
-- A digest counts once, however many records hold it.
CREATE TABLE usage (
    project TEXT PRIMARY KEY,
    bytes   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE VIEW counted_usage AS
    SELECT project, sum(bytes) AS bytes FROM (
        SELECT project, bytes FROM (SELECT DISTINCT project, digest, bytes FROM holds WHERE project NOT NULL)
        UNION ALL SELECT project, value_bytes FROM results WHERE project NOT NULL AND value_bytes > 0)
    GROUP BY project;

CREATE TRIGGER first_hold AFTER INSERT ON holds WHEN new.project NOT NULL AND NOT EXISTS (
    SELECT 1 FROM holds
    WHERE project = new.project AND digest = new.digest AND bytes = new.bytes AND holder != new.holder)
BEGIN
    INSERT INTO usage VALUES (new.project, new.bytes) ON CONFLICT DO UPDATE SET bytes = bytes + new.bytes;
END;
CREATE TRIGGER last_hold AFTER DELETE ON holds WHEN old.project NOT NULL AND NOT EXISTS (
    SELECT 1 FROM holds WHERE project = old.project AND digest = old.digest AND bytes = old.bytes)
BEGIN
    UPDATE usage SET bytes = bytes - old.bytes WHERE project = old.project;
END;
CREATE TRIGGER values_added AFTER INSERT ON results WHEN new.project NOT NULL AND new.value_bytes > 0 BEGIN
    INSERT INTO usage VALUES (new.project, new.value_bytes)
    ON CONFLICT DO UPDATE SET bytes = bytes + new.value_bytes;
END;
CREATE TRIGGER values_deleted AFTER DELETE ON results WHEN old.value_bytes > 0 BEGIN
    UPDATE usage SET bytes = bytes - old.value_bytes WHERE project = old.project;
END;
CREATE TRIGGER nothing_stored AFTER UPDATE ON usage WHEN new.bytes = 0 BEGIN
    DELETE FROM usage WHERE project = new.project;
END;
