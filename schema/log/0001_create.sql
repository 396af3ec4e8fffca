-- Format 1. schema/README.md explains the bytes in each column.

CREATE TABLE meta (
    name  TEXT PRIMARY KEY,
    value BLOB NOT NULL
) WITHOUT ROWID;

-- The log itself. Rows are appended a whole transaction at a time, and never updated.
CREATE TABLE records (
    sequence INTEGER PRIMARY KEY,
    body     BLOB NOT NULL, -- JSON
    checksum BLOB NOT NULL, -- SHA-256 of the previous record's checksum, then body
    private  BLOB           -- a salt, then a driver's private data; the body holds its digest
);

-- At most one row: the state at the horizon. Once older records are gone it is data, not a cache.
CREATE TABLE base (
    sequence INTEGER PRIMARY KEY,
    body     BLOB NOT NULL, -- zlib of JSON
    checksum BLOB NOT NULL  -- SHA-256 of that record's checksum, then body
);

-- Shaped like the base, but disposable.
CREATE TABLE snapshots (
    sequence INTEGER PRIMARY KEY,
    body     BLOB NOT NULL,
    checksum BLOB NOT NULL
);

-- The index from subjects to sequence numbers, one row for each stretch of records. Disposable.
CREATE TABLE segments (
    last     INTEGER PRIMARY KEY,
    first    INTEGER NOT NULL,
    body     BLOB NOT NULL, -- zlib of JSON
    checksum BLOB NOT NULL
);

-- One row for each start of a writer, so that a caller notices when a sequence number has been reused.
CREATE TABLE epochs (
    number INTEGER PRIMARY KEY,
    epoch  TEXT NOT NULL,
    head   INTEGER NOT NULL -- the last record at that start
);

-- For people with the sqlite3 shell. It checks no checksum.
CREATE VIEW events AS
SELECT
    sequence,
    json_extract(CAST(body AS TEXT), '$[1]') AS time,
    json_extract(CAST(body AS TEXT), '$[5]') AS source,
    json_extract(CAST(body AS TEXT), '$[7].type') AS type,
    json_extract(CAST(body AS TEXT), '$[7]') AS event
FROM records;
