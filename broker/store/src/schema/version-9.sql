-- A document can hold further content, under its kind and digest. A layer holds its packages so.
CREATE TRIGGER document_deleted AFTER DELETE ON documents BEGIN
    DELETE FROM holds WHERE holder = old.kind || ' ' || old.digest;
END;
