-- NULL unless a source or a user has said it; the name and the unit then decide.
ALTER TABLE benchmarks ADD higher_is_said_better INTEGER;
UPDATE benchmarks SET higher_is_said_better = 1 WHERE higher_is_better;
ALTER TABLE benchmarks DROP higher_is_better;

-- What a checkout has told of the order of commits: each is later than its ancestors.
CREATE TABLE commits (
    git_commit TEXT PRIMARY KEY,
    date_ms    INTEGER NOT NULL
) WITHOUT ROWID;

-- Results that arrive under an old name are stored under the new one.
CREATE TABLE renames (
    what TEXT NOT NULL,
    old  TEXT NOT NULL,
    new  TEXT NOT NULL,
    PRIMARY KEY (what, old)
) WITHOUT ROWID;

-- The files that benchmarks are named after, so that two of one name are told apart.
CREATE TABLE subjects (
    name   TEXT PRIMARY KEY,
    path   TEXT NOT NULL,
    digest TEXT NOT NULL
) WITHOUT ROWID;
