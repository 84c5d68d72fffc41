-- One row once the store is bound: the identity of its files, as JSON.
CREATE TABLE place (record TEXT NOT NULL) STRICT;

-- Version 1 did not record whether its key came from another witness.
INSERT INTO facts SELECT 'taken over at', CAST(unixepoch() AS TEXT) WHERE EXISTS (SELECT 1 FROM facts);
