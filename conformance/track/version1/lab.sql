PRAGMA application_id = 1414484801;
BEGIN TRANSACTION;
CREATE TABLE acknowledgements (
    run_id  INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    date_ms INTEGER NOT NULL,
    note    TEXT NOT NULL
);
INSERT INTO "acknowledgements" VALUES(9,1798616771131,'more accurate now');
INSERT INTO "acknowledgements" VALUES(13,1798616771180,'the fan');
CREATE TABLE benchmarks (
    id               INTEGER PRIMARY KEY,
    name             TEXT NOT NULL,
    unit             TEXT NOT NULL,
    higher_is_better INTEGER NOT NULL,
    category         TEXT NOT NULL,
    UNIQUE (name, unit)
);
INSERT INTO "benchmarks" VALUES(1,'slow','ns',0,'');
INSERT INTO "benchmarks" VALUES(2,'spiky','ns',0,'');
INSERT INTO "benchmarks" VALUES(3,'late','ns',0,'');
INSERT INTO "benchmarks" VALUES(4,'flaky','ns',0,'');
INSERT INTO "benchmarks" VALUES(5,'compute','TOPS',0,'');
INSERT INTO "benchmarks" VALUES(6,'odd','widgets',0,'');
INSERT INTO "benchmarks" VALUES(7,'offset','ns',0,'');
INSERT INTO "benchmarks" VALUES(8,'abs f32 2','ns',0,'abs');
CREATE TABLE configurations (
    hash      TEXT PRIMARY KEY,
    operator  TEXT NOT NULL,
    arguments TEXT NOT NULL,  -- JSON
    extra     TEXT NOT NULL   -- JSON: what is kept but is no part of the identity
);
INSERT INTO "configurations" VALUES('d91621f9553789552f9ae0118182fb1c','abs','{"inputs":[{"shape":[2],"type":"f32"}],"outputs":[{"from":"step0","shape":[2],"type":"f32"}],"steps":[{"input1":"input0","op":"abs"}]}','{"weights":[]}');
INSERT INTO "configurations" VALUES('96db1982a9267972dbdd736adc686a0b','neg','{"inputs":[{"shape":[1024,1024],"type":"f32"}],"outputs":[{"from":"step0","shape":[1024,1024],"type":"f32"}],"steps":[{"input1":"input0","input1_zp":{"shape":[1],"type":"f32","values":"0.0"},"op":"negate","output_zp":{"shape":[1],"type":"f32","values":"0.0"}}]}','{"weights":[]}');
CREATE TABLE deliveries (
    subscriber TEXT NOT NULL,  -- a digest: a webhook's address is a secret
    run_id     INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    benchmark  TEXT NOT NULL,  -- empty when the news was about the whole run
    news       TEXT NOT NULL,
    PRIMARY KEY (subscriber, run_id, benchmark, news)
) WITHOUT ROWID;
INSERT INTO "deliveries" VALUES('4298025e607c1cf897152caf91c3d593',2,'offset','failure');
INSERT INTO "deliveries" VALUES('4298025e607c1cf897152caf91c3d593',5,'compute','improvement');
INSERT INTO "deliveries" VALUES('4298025e607c1cf897152caf91c3d593',9,'slow','regression');
INSERT INTO "deliveries" VALUES('4298025e607c1cf897152caf91c3d593',13,'spiky','regression');
INSERT INTO "deliveries" VALUES('4298025e607c1cf897152caf91c3d593',16,'late','regression');
CREATE TABLE history_edits (count INTEGER NOT NULL);
INSERT INTO "history_edits" VALUES(4);
CREATE TABLE machines (
    id   INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    cpu  TEXT NOT NULL,
    UNIQUE (name, cpu)
);
INSERT INTO "machines" VALUES(1,'lab1','');
INSERT INTO "machines" VALUES(2,'lab2','AMD EPYC');
CREATE TABLE results (
    run_id       INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    benchmark_id INTEGER NOT NULL REFERENCES benchmarks,
    value        REAL,  -- the median of the samples; NULL without any
    samples      TEXT,  -- a JSON array; NULL when `value` says it all
    failure      TEXT,
    PRIMARY KEY (run_id, benchmark_id)
) WITHOUT ROWID;
INSERT INTO "results" VALUES(1,1,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(1,2,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(1,3,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(1,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(1,5,40.0,NULL,NULL);
INSERT INTO "results" VALUES(1,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(1,7,-1000.0,NULL,NULL);
INSERT INTO "results" VALUES(2,1,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(2,2,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(2,3,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(2,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(2,5,40.0,NULL,NULL);
INSERT INTO "results" VALUES(2,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(3,1,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(3,2,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(3,3,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(3,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(3,5,40.0,NULL,NULL);
INSERT INTO "results" VALUES(3,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(4,1,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(4,2,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(4,3,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(4,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(4,5,40.0,NULL,NULL);
INSERT INTO "results" VALUES(4,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(5,1,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(5,2,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(5,3,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(5,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(5,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(5,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(6,1,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(6,2,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(6,3,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(6,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(6,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(6,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(7,1,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(7,2,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(7,3,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(7,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(7,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(7,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(8,1,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(8,2,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(8,3,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(8,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(8,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(8,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(9,1,150000.0,NULL,NULL);
INSERT INTO "results" VALUES(9,2,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(9,3,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(9,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(9,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(9,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(10,1,151000.0,NULL,NULL);
INSERT INTO "results" VALUES(10,2,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(10,3,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(10,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(10,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(10,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(11,1,152000.0,NULL,NULL);
INSERT INTO "results" VALUES(11,2,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(11,3,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(11,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(11,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(11,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(12,1,151000.0,NULL,NULL);
INSERT INTO "results" VALUES(12,2,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(12,3,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(12,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(12,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(12,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(13,1,151000.0,NULL,NULL);
INSERT INTO "results" VALUES(13,2,201000.0,NULL,NULL);
INSERT INTO "results" VALUES(13,3,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(13,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(13,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(13,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(14,1,151000.0,NULL,NULL);
INSERT INTO "results" VALUES(14,2,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(14,3,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(14,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(14,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(14,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(15,1,150000.0,NULL,NULL);
INSERT INTO "results" VALUES(15,2,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(15,3,102000.0,NULL,NULL);
INSERT INTO "results" VALUES(15,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(15,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(15,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(16,1,150000.0,NULL,NULL);
INSERT INTO "results" VALUES(16,2,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(16,3,142000.0,NULL,NULL);
INSERT INTO "results" VALUES(16,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(16,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(16,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(17,1,151000.0,NULL,NULL);
INSERT INTO "results" VALUES(17,2,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(17,3,141000.0,NULL,NULL);
INSERT INTO "results" VALUES(17,4,7000.0,NULL,NULL);
INSERT INTO "results" VALUES(17,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(17,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(18,1,152000.0,NULL,NULL);
INSERT INTO "results" VALUES(18,2,101000.0,NULL,NULL);
INSERT INTO "results" VALUES(18,3,141000.0,NULL,NULL);
INSERT INTO "results" VALUES(18,4,NULL,NULL,'timeout');
INSERT INTO "results" VALUES(18,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(18,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(19,1,150000.0,NULL,NULL);
INSERT INTO "results" VALUES(19,2,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(19,3,142000.0,NULL,NULL);
INSERT INTO "results" VALUES(19,4,NULL,NULL,'timeout');
INSERT INTO "results" VALUES(19,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(19,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(20,1,152000.0,NULL,NULL);
INSERT INTO "results" VALUES(20,2,100000.0,NULL,NULL);
INSERT INTO "results" VALUES(20,3,142000.0,NULL,NULL);
INSERT INTO "results" VALUES(20,4,NULL,NULL,'timeout');
INSERT INTO "results" VALUES(20,5,20.0,NULL,NULL);
INSERT INTO "results" VALUES(20,6,3.0,NULL,NULL);
INSERT INTO "results" VALUES(21,8,2423.0,'[2523.0,2423.0,2144.0]',NULL);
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
INSERT INTO "runs" VALUES(1,1,'','1740787200000 c0 ',1740787200000,'c0','','table');
INSERT INTO "runs" VALUES(2,1,'','1740873600000 c1 ',1740873600000,'c1','','table');
INSERT INTO "runs" VALUES(3,1,'','1740960000000 c2 ',1740960000000,'c2','','table');
INSERT INTO "runs" VALUES(4,1,'','1741046400000 c3 ',1741046400000,'c3','','table');
INSERT INTO "runs" VALUES(5,1,'','1741132800000 c4 ',1741132800000,'c4','','table');
INSERT INTO "runs" VALUES(6,1,'','1741219200000 c5 ',1741219200000,'c5','','table');
INSERT INTO "runs" VALUES(7,1,'','1741305600000 c6 ',1741305600000,'c6','','table');
INSERT INTO "runs" VALUES(8,1,'','1741392000000 c7 ',1741392000000,'c7','','table');
INSERT INTO "runs" VALUES(9,1,'','1741478400000 c8 ',1741478400000,'c8','','table');
INSERT INTO "runs" VALUES(10,1,'','1741564800000 c9 ',1741564800000,'c9','','table');
INSERT INTO "runs" VALUES(11,1,'','1741651200000 c10 ',1741651200000,'c10','','table');
INSERT INTO "runs" VALUES(12,1,'','1741737600000 c11 ',1741737600000,'c11','','table');
INSERT INTO "runs" VALUES(13,1,'','1741824000000 c12 ',1741824000000,'c12','','table');
INSERT INTO "runs" VALUES(14,1,'','1741910400000 c13 ',1741910400000,'c13','','table');
INSERT INTO "runs" VALUES(15,1,'','1741996800000 c14 ',1741996800000,'c14','','table');
INSERT INTO "runs" VALUES(16,1,'','1742083200000 c15 ',1742083200000,'c15','','table');
INSERT INTO "runs" VALUES(17,1,'','1742169600000 c16 ',1742169600000,'c16','','table');
INSERT INTO "runs" VALUES(18,1,'','1742256000000 c17 ',1742256000000,'c17','','table');
INSERT INTO "runs" VALUES(19,1,'','1742342400000 c18 ',1742342400000,'c18','','table');
INSERT INTO "runs" VALUES(20,1,'','1742428800000 c19 ',1742428800000,'c19','','table');
INSERT INTO "runs" VALUES(21,2,'interp','e4728bfe2b65',1798616771405,'','','sweep');
CREATE TABLE schema_versions (area TEXT PRIMARY KEY, version INTEGER NOT NULL);
INSERT INTO "schema_versions" VALUES('runs',1);
INSERT INTO "schema_versions" VALUES('sweeps',1);
INSERT INTO "schema_versions" VALUES('track',1);
CREATE TABLE sweep_cases (
    id     TEXT PRIMARY KEY,
    name   TEXT NOT NULL,
    recipe TEXT NOT NULL  -- JSON
);
INSERT INTO "sweep_cases" VALUES('9ded0f48c7bff1ebc3a54068b9259a7e','abs f32 2','{"library":{"function":"abs","dtype":"f32","shapes":[[2]]}}');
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
INSERT INTO "sweep_results" VALUES('e4728bfe2b65','9ded0f48c7bff1ebc3a54068b9259a7e','pass','',2,'interp','ns','[2523.0,2423.0,2144.0]',8.30262569999999922032e-02);
CREATE TABLE sweep_tests (
    sweep         TEXT NOT NULL REFERENCES sweeps ON DELETE CASCADE,
    sweep_case    TEXT NOT NULL REFERENCES sweep_cases,
    configuration TEXT NOT NULL REFERENCES configurations,
    name          TEXT NOT NULL,
    PRIMARY KEY (sweep, sweep_case, configuration)
) WITHOUT ROWID;
INSERT INTO "sweep_tests" VALUES('e4728bfe2b65','9ded0f48c7bff1ebc3a54068b9259a7e','d91621f9553789552f9ae0118182fb1c','abs f32 2');
CREATE TABLE sweeps (
    id      TEXT PRIMARY KEY,
    key     TEXT NOT NULL,     -- equal for sweeps of the same cases, settings and commit
    suite   TEXT NOT NULL,
    target  TEXT NOT NULL,
    date_ms INTEGER NOT NULL,  -- since 1970, UTC
    header  TEXT NOT NULL      -- JSON: all of these, the commit and the settings
);
INSERT INTO "sweeps" VALUES('e4728bfe2b65','8ec90bff98df67c00e68d1b8a169c3b5','grid grid.toml','interp',1798616771405,'{"id":"e4728bfe2b65","key":"8ec90bff98df67c00e68d1b8a169c3b5","suite":"grid grid.toml","date":"2026-12-30T07:46:11.405929125Z","revision":{"commit":"","branch":""},"settings":{"target":"interp","threads":1,"seconds":0.0,"timeout":120.0}}');
CREATE TABLE uses (
    model         TEXT NOT NULL,
    configuration TEXT NOT NULL REFERENCES configurations,
    count         INTEGER NOT NULL,
    PRIMARY KEY (model, configuration)
) WITHOUT ROWID;
INSERT INTO "uses" VALUES('op:neg','96db1982a9267972dbdd736adc686a0b',1);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',21);
COMMIT;
