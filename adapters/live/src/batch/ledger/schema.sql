-- Version 1 of a batch's ledger. docs/batches.md describes the columns.

CREATE TABLE batch (
  id INTEGER PRIMARY KEY CHECK (id = 1),
  definition TEXT NOT NULL,
  key_column TEXT,
  identity_columns TEXT NOT NULL,
  columns TEXT NOT NULL,
  host TEXT NOT NULL
) STRICT;

CREATE TABLE rows (
  key TEXT PRIMARY KEY,
  position INTEGER,
  line INTEGER NOT NULL,
  input TEXT NOT NULL,
  digest TEXT NOT NULL,
  changed INTEGER NOT NULL DEFAULT 0,
  state TEXT NOT NULL DEFAULT 'pending',
  job_id TEXT,
  files TEXT NOT NULL DEFAULT '[]',
  error TEXT,
  result TEXT,
  outputs TEXT NOT NULL DEFAULT '[]',
  active INTEGER NOT NULL DEFAULT 0,
  started INTEGER NOT NULL DEFAULT 0,
  open_job INTEGER NOT NULL DEFAULT 0,
  continues INTEGER NOT NULL DEFAULT 0,
  redone INTEGER NOT NULL DEFAULT 0,
  run INTEGER,
  updated TEXT
) STRICT;

CREATE INDEX rows_by_position ON rows (position);

CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  key TEXT NOT NULL,
  job_id TEXT
) STRICT;

CREATE TABLE records (
  id INTEGER PRIMARY KEY,
  run INTEGER NOT NULL,
  lines TEXT NOT NULL
) STRICT;

CREATE INDEX records_by_run ON records (run);
