-- Tenants and runs are known by digests alone. A finished run has no run_seq.
CREATE TABLE runs (run BLOB PRIMARY KEY, run_seq INTEGER, head BLOB) STRICT, WITHOUT ROWID;

CREATE TABLE keys (
    kid BLOB PRIMARY KEY,
    spki BLOB NOT NULL,
    certificate TEXT NOT NULL,
    retired_after INTEGER,
    last_signed INTEGER
) STRICT;

-- rules/leaves.rs. `reported` is the last seq whose missing leaf a conflict already stands for.
CREATE TABLE tenants (
    id INTEGER PRIMARY KEY,
    tenant BLOB NOT NULL UNIQUE,
    registry TEXT UNIQUE,
    cursor INTEGER NOT NULL,
    reported INTEGER NOT NULL
) STRICT;
CREATE TABLE owed (
    seq INTEGER PRIMARY KEY,
    tenant INTEGER NOT NULL,
    leaf_type INTEGER NOT NULL,
    hash BLOB NOT NULL,
    run BLOB NOT NULL,
    missing_since INTEGER
) STRICT;
CREATE INDEX owed_by_tenant ON owed (tenant, seq);
CREATE TABLE run_hashes (run BLOB PRIMARY KEY, run_hash BLOB NOT NULL) STRICT, WITHOUT ROWID;

-- rules/leaves_by_hash.rs
CREATE TABLE spans (tree INTEGER PRIMARY KEY, first_seq INTEGER NOT NULL, last_seq INTEGER NOT NULL) STRICT;
CREATE TABLE run_leaves (
    seq INTEGER PRIMARY KEY,
    run_hash BLOB NOT NULL,
    leaf_type INTEGER NOT NULL,
    UNIQUE (run_hash, leaf_type)
) STRICT;
CREATE TABLE shared_leaves (seq INTEGER PRIMARY KEY) STRICT;
CREATE TABLE lacking_leaves (seq INTEGER NOT NULL, tree INTEGER NOT NULL, PRIMARY KEY (seq, tree)) STRICT, WITHOUT ROWID;

-- rekor.rs: the lines of /anchors that verified, the shards that they are in, and entries under the publishing key.
CREATE TABLE anchors (line BLOB PRIMARY KEY, digest BLOB NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX anchors_by_digest ON anchors (digest);
CREATE TABLE shards (origin TEXT PRIMARY KEY, id BLOB NOT NULL, first_anchor INTEGER NOT NULL) STRICT;
CREATE TABLE rekor_entries (digest BLOB PRIMARY KEY, place TEXT NOT NULL, poll INTEGER NOT NULL) STRICT, WITHOUT ROWID;
