-- One row. `gone_back` is set by the first replica to notice, and stops the others.
CREATE TABLE witness_store (
    id bigint NOT NULL,
    format integer NOT NULL,
    gone_back boolean NOT NULL DEFAULT false
);

-- Each witness process counts its commits in a row of its own. No other process adds to that row, so a database that has
-- gone back cannot catch up with the count that the process remembers.
CREATE TABLE witness_writers (
    id bigint PRIMARY KEY,
    commits bigint NOT NULL
) WITH (fillfactor = 10);

-- Free space in each page lets a swap stay in that page and leave the indexes alone.
CREATE TABLE witness_logs (
    id bytea PRIMARY KEY,
    sponsor bytea,
    expires bigint,
    digest bytea NOT NULL,
    record text NOT NULL
) WITH (fillfactor = 70);
-- Signatures do not compress.
ALTER TABLE witness_logs ALTER record SET STORAGE EXTERNAL;
CREATE INDEX ON witness_logs (sponsor, id) WHERE sponsor IS NOT NULL;
CREATE INDEX ON witness_logs (expires) WHERE expires IS NOT NULL;

-- An ML-DSA vkey comes close to the largest value that a B-tree takes, so its hash is the key.
CREATE TABLE witness_facts (
    kind text,
    digest bytea,
    value text NOT NULL,
    PRIMARY KEY (kind, digest)
);

CREATE TABLE witness_incidents (
    id bytea PRIMARY KEY,
    log bytea NOT NULL,
    record text NOT NULL,
    delivered smallint NOT NULL
);
CREATE INDEX ON witness_incidents (log, id);

-- Fails unless this is the caller's store, and it has the last commit that the caller made.
CREATE FUNCTION witness_check(store bigint, last_writer bigint, last_commit bigint) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM witness_store WHERE id = store AND NOT gone_back)
        OR coalesce((SELECT commits FROM witness_writers WHERE id = last_writer), 0) < last_commit THEN
        RAISE 'the database is not as this witness left it';
    END IF;
    RETURN true;
END $$;

-- The last step of every write: checks the store, makes the commit synchronous, and counts it.
CREATE FUNCTION witness_commit(store bigint, last_writer bigint, last_commit bigint, writer bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    counted bigint;
BEGIN
    PERFORM witness_check(store, last_writer, last_commit);
    IF current_setting('fsync') <> 'on' THEN
        RAISE 'the server runs with fsync off, so a power cut would lose cosigned checkpoints';
    END IF;
    IF current_setting('synchronous_commit') <> 'remote_apply' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    INSERT INTO witness_writers AS w VALUES (writer, 1)
        ON CONFLICT (id) DO UPDATE SET commits = w.commits + 1 RETURNING w.commits INTO counted;
    RETURN counted;
END $$;
