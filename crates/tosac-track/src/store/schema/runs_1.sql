CREATE TABLE machines (
    id   INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    cpu  TEXT NOT NULL,
    UNIQUE (name, cpu)
);

CREATE TABLE benchmarks (
    id               INTEGER PRIMARY KEY,
    name             TEXT NOT NULL,
    unit             TEXT NOT NULL,
    higher_is_better INTEGER NOT NULL,
    category         TEXT NOT NULL,
    UNIQUE (name, unit)
);

CREATE TABLE runs (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    machine_id INTEGER NOT NULL REFERENCES machines,
    target     TEXT NOT NULL,
    key        TEXT NOT NULL,     -- results recorded under one key belong to one run
    date_ms    INTEGER NOT NULL,  -- since 1970, UTC
    git_commit TEXT NOT NULL,
    branch     TEXT NOT NULL,
    source     TEXT NOT NULL,
    UNIQUE (machine_id, target, key)
);

CREATE TABLE results (
    run_id       INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    benchmark_id INTEGER NOT NULL REFERENCES benchmarks,
    value        REAL,  -- the median of the samples; NULL without any
    samples      TEXT,  -- a JSON array; NULL when `value` says it all
    failure      TEXT,
    PRIMARY KEY (run_id, benchmark_id)
) WITHOUT ROWID;

-- Counts the writes to the tables above, so that a server knows when its analysis is stale.
CREATE TABLE history_edits (count INTEGER NOT NULL);
INSERT INTO history_edits VALUES (0);
