-- What each project stores, so that no save has to add up its whole history. A digest counts once,
-- however many hold it.
CREATE TABLE usage (
    project TEXT PRIMARY KEY,
    bytes   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE VIEW counted_usage AS
    SELECT project, sum(bytes) AS bytes FROM (
        SELECT project, bytes FROM (SELECT DISTINCT project, digest, bytes FROM holds WHERE project NOT NULL)
        UNION ALL SELECT project, value_bytes FROM results WHERE project NOT NULL AND value_bytes > 0)
    GROUP BY project;
INSERT INTO usage SELECT * FROM counted_usage;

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
