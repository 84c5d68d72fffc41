CREATE TABLE delegations (hash TEXT PRIMARY KEY, text TEXT NOT NULL) STRICT;

-- Times that end in _ms are the recorder's. `whole_ms` is the latest at which a bundle showed no more than `last_seq`.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    run_id TEXT NOT NULL UNIQUE,
    first_seq INTEGER NOT NULL,
    last_seq INTEGER NOT NULL,
    last_hash TEXT NOT NULL,
    complete INTEGER NOT NULL,
    last_ms INTEGER NOT NULL,
    seen_at INTEGER NOT NULL,
    whole_ms INTEGER,
    anchored_seq INTEGER NOT NULL DEFAULT -1
) STRICT;

-- Each is kept whole, so that a fork anywhere has two signed records as its proof.
CREATE TABLE records (
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    hash TEXT NOT NULL,
    delegation TEXT NOT NULL,
    text TEXT NOT NULL,
    UNIQUE (run, seq)
) STRICT;

-- Steps that no listed witness has seen.
CREATE TABLE unanchored (
    run INTEGER NOT NULL,
    seq INTEGER NOT NULL,
    occurred_ms INTEGER NOT NULL,
    PRIMARY KEY (run, seq)
) STRICT, WITHOUT ROWID;

-- A run of the recorder's list, or a file of the folder: how it looked when it was last read, and when that was.
CREATE TABLE readings (
    name TEXT PRIMARY KEY,
    hint TEXT NOT NULL,
    checked INTEGER NOT NULL,
    poll INTEGER NOT NULL,
    whole_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE forks (finding TEXT PRIMARY KEY, proof TEXT NOT NULL) STRICT;

-- Changes of identity, each a warning for a while.
CREATE TABLE changes (key TEXT PRIMARY KEY, detail TEXT NOT NULL, seen_at INTEGER NOT NULL) STRICT;
