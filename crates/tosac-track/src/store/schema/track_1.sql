-- Alerts are worked out from the results, one per run. Only what people and messages did is stored.

CREATE TABLE acknowledgements (
    run_id  INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    date_ms INTEGER NOT NULL,
    note    TEXT NOT NULL
);

CREATE TABLE deliveries (
    subscriber TEXT NOT NULL,  -- a digest: a webhook's address is a secret
    run_id     INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    benchmark  TEXT NOT NULL,  -- empty when the news was about the whole run
    news       TEXT NOT NULL,
    PRIMARY KEY (subscriber, run_id, benchmark, news)
) WITHOUT ROWID;
