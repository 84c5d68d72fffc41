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
