-- Version 1 made a kind's tables together with the folder's identity.
INSERT INTO facts SELECT 'kind version', '1' FROM facts WHERE name = 'identity' AND value ->> 'kind' <> 'tlog-tiles';

-- A topic used to be the start of a key.
ALTER TABLE findings ADD COLUMN topic TEXT NOT NULL DEFAULT '';
ALTER TABLE clocks ADD COLUMN topic TEXT NOT NULL DEFAULT '';
UPDATE findings SET topic = substr(key, 1, instr(key || '/', '/') - 1);
UPDATE clocks SET topic = substr(key, 1, instr(key || '/', '/') - 1);
UPDATE findings SET topic = iif(key LIKE 'unplaced/log/%', 'unplaced/log', 'unplaced/registry') WHERE topic = 'unplaced';
UPDATE clocks SET topic = iif(key LIKE 'unplaced/log/%', 'unplaced/log', 'unplaced/registry') WHERE topic = 'unplaced';

ALTER TABLE trees RENAME COLUMN held_size TO tiles_size;
ALTER TABLE trees RENAME COLUMN held_root TO tiles_root;

-- Kinds no longer keep their own notes of what they were judged by.
DELETE FROM facts WHERE name IN ('anchor rules', 'judged by');

ALTER TABLE sightings RENAME TO pending_notes;
-- The last note of whose tree we have every hash, while the head is past it.
ALTER TABLE trees ADD COLUMN earlier_note TEXT;

CREATE INDEX trees_by_path ON trees (path);

-- The window clock used to be the machine's, less every outage.
UPDATE facts SET value = json_set(value, '$.watch_ms', max(0, (value ->> 'started_ms') - (value ->> 'paused_ms')))
WHERE name = 'clock';

-- `renewed` is now set for a conflict too, while polls see its cause. `in_question` is set while it is judged again.
ALTER TABLE findings ADD COLUMN alerted INTEGER NOT NULL DEFAULT 1;
ALTER TABLE findings ADD COLUMN in_question INTEGER NOT NULL DEFAULT 0;
CREATE INDEX findings_by_key ON findings (key);
UPDATE findings SET renewed = 0 WHERE standing <> 'warning' AND NOT proof AND key IN (SELECT key FROM clocks);
UPDATE findings SET body = json_set(body, '$.ended_at', ifnull(body ->> 'conflict_at', body ->> 'first_seen'))
WHERE renewed IS NULL AND NOT proof;
-- A loss has a spell, and goes on until its rule ends it.
UPDATE findings SET renewed = NULL WHERE topic IN ('truncated', 'vanished', 'rollback');
DELETE FROM facts WHERE name LIKE 'spell of %';

-- The first note of each spell of lateness, so that it can be judged again under other witnesses.
CREATE TABLE late_notes (
    late_from INTEGER PRIMARY KEY,
    size INTEGER NOT NULL,
    written INTEGER NOT NULL,
    note TEXT NOT NULL
) STRICT;

-- Version 1 did not record whether a log with no tree had been read, so it is taken to have been.
INSERT INTO facts SELECT 'has read', 'true' FROM facts
WHERE name = 'identity' AND value ->> 'kind' IN ('sealedrun', 'behavry');
