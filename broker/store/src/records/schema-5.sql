-- What is known of a package that was authored or reviewed here.
CREATE TABLE dossiers (
    package TEXT PRIMARY KEY,
    body    TEXT NOT NULL -- JSON
) STRICT;

-- The package's digest covers its profile.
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

-- Never deleted, so that no limit is ever reset.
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
    -- NULL while it runs or waits.
    ended_at   INTEGER,
    body       TEXT NOT NULL -- JSON
) STRICT;

CREATE TRIGGER candidate_deleted AFTER DELETE ON candidates BEGIN
    DELETE FROM holds WHERE holder = old.id;
END;
CREATE TRIGGER dossier_deleted AFTER DELETE ON dossiers BEGIN
    DELETE FROM holds WHERE holder = old.package;
END;
