-- One row: where the store was made, or was moved to. A standby or a physical backup has the same values, and a
-- restored dump has not. `written_by` is the transaction that wrote the row, which VACUUM FULL and freezing leave as its
-- xmin. It shows a dump that was loaded into the same tables.
CREATE TABLE witness_place (
    cluster bigint,
    database oid NOT NULL,
    logs_table oid NOT NULL,
    written_by bigint NOT NULL,
    moved_to text
);

CREATE FUNCTION witness_here(OUT cluster bigint, OUT database oid, OUT logs_table oid)
LANGUAGE plpgsql AS $$
BEGIN
    IF has_function_privilege('pg_control_system()', 'EXECUTE') THEN
        cluster := (SELECT system_identifier FROM pg_control_system());
    END IF;
    database := (SELECT oid FROM pg_database WHERE datname = current_database());
    logs_table := to_regclass('witness_logs');
END $$;

-- Makes this database the store's place.
CREATE FUNCTION witness_bind() RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM witness_place;
    INSERT INTO witness_place SELECT *, txid_current() % 4294967296 FROM witness_here();
END $$;

SELECT witness_bind();

-- A restore of the logs' rows alone would leave every identifier and count as it was. It has to remove the rows first,
-- whereas the witness removes only registrations that lapse. No transaction has the number -1.
CREATE FUNCTION witness_unbind() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE format('UPDATE %I.witness_place SET written_by = -1 WHERE written_by <> -1', TG_TABLE_SCHEMA);
    RETURN NULL;
END $$;
CREATE TRIGGER emptied AFTER TRUNCATE ON witness_logs EXECUTE FUNCTION witness_unbind();
CREATE TRIGGER forgotten AFTER DELETE ON witness_logs
    FOR EACH ROW WHEN (OLD.expires IS NULL) EXECUTE FUNCTION witness_unbind();

-- Format 1 did not record whether its key came from another witness.
INSERT INTO witness_facts
    SELECT 'taken over at', sha256(convert_to(seconds, 'UTF8')), seconds
    FROM (SELECT extract(epoch FROM now())::bigint::text) AS clock (seconds)
    WHERE EXISTS (SELECT FROM witness_facts);

-- Callers now name their format, so a replica of an older release can neither read a head nor write.
DROP FUNCTION witness_commit, witness_check;

-- Fails unless this is the caller's store, in its format, neither restored nor sealed, with the caller's last commit.
CREATE FUNCTION witness_check(known_format integer, store bigint, last_writer bigint, last_commit bigint)
RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (
            SELECT FROM witness_store, witness_place AS place
            WHERE id = store AND format = known_format AND NOT gone_back
                AND logs_table = to_regclass('witness_logs')
                AND place.xmin::text::bigint = written_by AND moved_to IS NULL)
        OR coalesce((SELECT commits FROM witness_writers WHERE id = last_writer), 0) < last_commit THEN
        RAISE 'the database is not as this witness left it';
    END IF;
    RETURN true;
END $$;

-- The last step of every write: checks the store, makes the commit synchronous, and counts it.
CREATE FUNCTION witness_commit(known_format integer, store bigint, last_writer bigint, last_commit bigint, writer bigint)
RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    counted bigint;
BEGIN
    PERFORM witness_check(known_format, store, last_writer, last_commit);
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
