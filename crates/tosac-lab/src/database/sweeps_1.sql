-- Both what models use and what tests ran. `uses` tells the first kind.
CREATE TABLE configurations (
    hash      TEXT PRIMARY KEY,
    operator  TEXT NOT NULL,
    arguments TEXT NOT NULL,  -- JSON
    extra     TEXT NOT NULL   -- JSON: what is kept but is no part of the identity
);

CREATE TABLE uses (
    model         TEXT NOT NULL,
    configuration TEXT NOT NULL REFERENCES configurations,
    count         INTEGER NOT NULL,
    PRIMARY KEY (model, configuration)
) WITHOUT ROWID;

CREATE TABLE sweeps (
    id      TEXT PRIMARY KEY,
    key     TEXT NOT NULL,     -- equal for sweeps of the same cases, settings and commit
    suite   TEXT NOT NULL,
    target  TEXT NOT NULL,
    date_ms INTEGER NOT NULL,  -- since 1970, UTC
    header  TEXT NOT NULL      -- JSON: all of these, the commit and the settings
);

CREATE TABLE sweep_cases (
    id     TEXT PRIMARY KEY,
    name   TEXT NOT NULL,
    recipe TEXT NOT NULL  -- JSON
);

CREATE TABLE sweep_results (
    sweep      TEXT NOT NULL REFERENCES sweeps ON DELETE CASCADE,
    sweep_case TEXT NOT NULL REFERENCES sweep_cases,
    verdict    TEXT NOT NULL,
    detail     TEXT NOT NULL,
    machine_id INTEGER NOT NULL REFERENCES machines,
    target     TEXT NOT NULL,  -- what `host` stood for there
    unit       TEXT NOT NULL,
    samples    TEXT NOT NULL,  -- a JSON array
    seconds    REAL NOT NULL,  -- what the case cost, compiling included
    PRIMARY KEY (sweep, sweep_case)
);

CREATE TABLE sweep_tests (
    sweep         TEXT NOT NULL REFERENCES sweeps ON DELETE CASCADE,
    sweep_case    TEXT NOT NULL REFERENCES sweep_cases,
    configuration TEXT NOT NULL REFERENCES configurations,
    name          TEXT NOT NULL,
    PRIMARY KEY (sweep, sweep_case, configuration)
) WITHOUT ROWID;
