CREATE TABLE logs (
    id BLOB NOT NULL UNIQUE,
    sponsor BLOB,
    expires INTEGER,
    digest BLOB NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX logs_by_sponsor ON logs (sponsor, id) WHERE sponsor IS NOT NULL;
CREATE TABLE facts (kind TEXT NOT NULL, value TEXT NOT NULL, UNIQUE (kind, value)) STRICT;
CREATE TABLE incidents (
    id BLOB NOT NULL UNIQUE,
    log BLOB NOT NULL,
    delivered INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX incidents_by_log ON incidents (log, id);
