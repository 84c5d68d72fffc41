-- A head that once verified. Times that end in _us are Unix microseconds.
CREATE TABLE heads (
    digest TEXT NOT NULL UNIQUE,
    anchor_id TEXT NOT NULL,
    period_start TEXT NOT NULL,
    start_us INTEGER NOT NULL,
    end_us INTEGER NOT NULL,
    previous TEXT,
    chained INTEGER NOT NULL,
    first_seen INTEGER NOT NULL,
    -- Cleared when its key turns out to be retired or compromised.
    verified INTEGER NOT NULL,
    -- The outcomes of its token and its receipt, as the statement gives them.
    timestamp TEXT NOT NULL,
    receipt TEXT NOT NULL,
    -- The hash of the text that was last served for it, and whether its loss has been reported.
    served TEXT NOT NULL,
    gone INTEGER NOT NULL DEFAULT 0,
    filed INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX heads_by_start ON heads (start_us);
CREATE INDEX heads_by_served ON heads (served);

CREATE TABLE texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL) STRICT;

-- The key statements that verified, in the order in which they were taken. The server cannot take one back.
CREATE TABLE statements (text TEXT NOT NULL) STRICT;
