-- The newest unsaved work of a placement's session. Each recovery point replaces the last, and counts
-- toward no quota. It becomes a revision only if the session ends without a save.
CREATE TABLE recovery_points (
    project   TEXT NOT NULL,
    placement TEXT NOT NULL,
    body      TEXT NOT NULL, -- JSON
    PRIMARY KEY (project, placement),
    FOREIGN KEY (project, placement) REFERENCES placements ON DELETE CASCADE
) STRICT;
CREATE TRIGGER recovery_point_deleted AFTER DELETE ON recovery_points BEGIN
    DELETE FROM holds WHERE holder = 'recovery point of ' || (old.body ->> 'session');
END;
