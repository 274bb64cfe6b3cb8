-- Which broker drives each unfinished job. The epoch rises whenever another broker takes the job over.
CREATE TABLE claims (
    execution TEXT PRIMARY KEY REFERENCES executions,
    owner     TEXT NOT NULL,
    epoch     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Who may edit each open session. The epoch rises whenever the lease goes to another actor.
CREATE TABLE editor_leases (
    session TEXT PRIMARY KEY REFERENCES executions,
    owner   TEXT NOT NULL,
    epoch   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- A part is a run of files from a state's inventory, and is the holder of those files. Revisions and
-- recovery points that have the same run of files use the same part.
CREATE TABLE parts (
    id      TEXT PRIMARY KEY,
    project TEXT NOT NULL,
    users   INTEGER NOT NULL DEFAULT 0
) STRICT, WITHOUT ROWID;
CREATE INDEX unused_parts ON parts (project) WHERE users = 0;

-- A user is the ID of a revision, or of a session that has a recovery point.
CREATE TABLE part_uses (
    user TEXT NOT NULL,
    part TEXT NOT NULL,
    PRIMARY KEY (user, part)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER part_used AFTER INSERT ON part_uses BEGIN
    UPDATE parts SET users = users + 1 WHERE id = new.part;
END;
CREATE TRIGGER part_unused AFTER DELETE ON part_uses BEGIN
    UPDATE parts SET users = users - 1 WHERE id = old.part;
END;

DROP TRIGGER revision_deleted;
CREATE TRIGGER revision_deleted AFTER DELETE ON revisions BEGIN
    DELETE FROM part_uses WHERE user = old.id;
END;
DROP TRIGGER recovery_point_deleted;
CREATE TRIGGER recovery_point_deleted AFTER DELETE ON recovery_points BEGIN
    DELETE FROM part_uses WHERE user = old.body ->> 'session';
END;

-- The holds of each existing state become one part under the same holder's name. No hold is
-- rewritten, so this migration fits on a full disk.
INSERT INTO parts SELECT id, project, 0 FROM revisions;
INSERT INTO part_uses SELECT id, id FROM revisions;
INSERT INTO parts SELECT 'recovery point of ' || (body ->> 'session'), project, 0 FROM recovery_points;
INSERT INTO part_uses
    SELECT body ->> 'session', 'recovery point of ' || (body ->> 'session') FROM recovery_points;
