CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) STRICT, WITHOUT ROWID;

-- `renewed` is the last poll that saw a warning's problem, and NULL for a finding that stays.
CREATE TABLE findings (
    id TEXT NOT NULL UNIQUE,
    key TEXT NOT NULL,
    rule TEXT NOT NULL,
    standing TEXT NOT NULL,
    proof INTEGER NOT NULL,
    renewed INTEGER,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX findings_by_class ON findings (rule, standing, proof);
CREATE INDEX passing_findings ON findings (key) WHERE renewed IS NOT NULL;

-- When each open problem was first seen, in watch time.
CREATE TABLE clocks (key TEXT PRIMARY KEY, since INTEGER NOT NULL, renewed INTEGER NOT NULL) STRICT, WITHOUT ROWID;

-- The meaning of each size is in tree/stored.rs.
CREATE TABLE trees (
    id INTEGER PRIMARY KEY,
    origin TEXT NOT NULL UNIQUE,
    path TEXT,
    note TEXT NOT NULL,
    head_size INTEGER NOT NULL,
    head_root BLOB NOT NULL,
    head_seen INTEGER NOT NULL,
    start INTEGER NOT NULL,
    read INTEGER NOT NULL,
    held_size INTEGER NOT NULL,
    held_root BLOB NOT NULL,
    vouched_size INTEGER NOT NULL,
    vouched_root BLOB NOT NULL,
    published INTEGER,
    note_published INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE tiles (
    tree INTEGER NOT NULL,
    level INTEGER NOT NULL,
    position INTEGER NOT NULL,
    hashes BLOB NOT NULL,
    PRIMARY KEY (tree, level, position)
) STRICT;

-- Notes signed by the log that are not yet compared with ours.
CREATE TABLE sightings (
    origin TEXT NOT NULL,
    note TEXT NOT NULL,
    text TEXT NOT NULL,
    source TEXT NOT NULL,
    UNIQUE (origin, text)
) STRICT;

-- Each witness's cosignatures on our history. `latest` counts only those that the log itself served.
CREATE TABLE cosigned (
    witness TEXT NOT NULL,
    size INTEGER NOT NULL,
    earliest INTEGER NOT NULL,
    latest INTEGER NOT NULL,
    note TEXT NOT NULL,
    PRIMARY KEY (witness, size)
) STRICT;
