-- What is found is worked out from the results each time. A row here gives it an identity that
-- lasts while its evidence moves, for notes and deliveries to hang on.
CREATE TABLE findings (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    run_id          INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,  -- where it was last seen to begin
    first_run       INTEGER NOT NULL,  -- where it was first seen, which messages may have named
    kind            TEXT NOT NULL,
    benchmark       TEXT NOT NULL,     -- empty for news of a whole run
    unit            TEXT,              -- NULL stands for any
    reach           INTEGER NOT NULL,  -- for how many runs it was seen to hold
    percent         REAL,
    summary         TEXT NOT NULL,
    raised_ms       INTEGER NOT NULL DEFAULT 0,  -- by the clock
    version         INTEGER NOT NULL DEFAULT 0,  -- counts acknowledgements and reopenings
    acknowledged_ms INTEGER,
    note            TEXT NOT NULL DEFAULT ''
);
CREATE INDEX findings_by_run ON findings (run_id);

-- When a finding became known depends on the thresholds, of which `rules` is a digest.
CREATE TABLE sightings (
    finding_id INTEGER NOT NULL REFERENCES findings ON DELETE CASCADE,
    rules      TEXT NOT NULL,
    known_ms   INTEGER NOT NULL,
    PRIMARY KEY (finding_id, rules)
) WITHOUT ROWID;

-- The newest run of each testbed that has been searched for findings.
CREATE TABLE reviews (
    rules   TEXT NOT NULL,
    testbed TEXT NOT NULL,
    date_ms INTEGER NOT NULL,
    PRIMARY KEY (rules, testbed)
) WITHOUT ROWID;

-- The newest run that the report of `days` days up to `last_day` had.
CREATE TABLE reports (
    testbed  TEXT NOT NULL,
    days     INTEGER NOT NULL,
    last_day TEXT NOT NULL,
    date_ms  INTEGER NOT NULL,
    PRIMARY KEY (testbed, days, last_day)
) WITHOUT ROWID;

ALTER TABLE deliveries RENAME TO deliveries_1;
CREATE TABLE deliveries (
    finding_id INTEGER NOT NULL REFERENCES findings ON DELETE CASCADE,
    subscriber TEXT NOT NULL,  -- a digest: a webhook's address is a secret
    PRIMARY KEY (finding_id, subscriber)
) WITHOUT ROWID;

-- Version 1 took news for the same within five runs.
INSERT INTO findings (run_id, first_run, kind, benchmark, reach, summary)
SELECT DISTINCT run_id, run_id, news, benchmark, 6, ltrim(benchmark || ' ' || news) FROM deliveries_1;
INSERT INTO deliveries
SELECT findings.id, subscriber FROM deliveries_1 JOIN findings USING (run_id, benchmark) WHERE kind = news;

-- It acknowledged whole runs. The next review hands each note on to the run's findings.
INSERT INTO findings (run_id, first_run, kind, benchmark, reach, summary, version, acknowledged_ms, note)
SELECT run_id, run_id, 'alert', '', 1, 'alert', 1, date_ms, note FROM acknowledgements;

DROP TABLE deliveries_1;
DROP TABLE acknowledgements;
