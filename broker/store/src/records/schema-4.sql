-- The job in which a desktop tool passed its acceptance check. A restore brings none of these.
CREATE TABLE acceptances (
    subject   TEXT PRIMARY KEY,
    execution TEXT NOT NULL REFERENCES executions
) STRICT;
