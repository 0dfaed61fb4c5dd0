"""Keeps an SQLite table of accepted fillers up to date. Each input line is a record key, a tab and a value."""

import json
import sqlite3
import sys

db = sqlite3.connect(sys.argv[1])
db.executescript("""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS revisions (entity, slot, parent, revision, PRIMARY KEY (entity, slot, parent));
    CREATE TABLE IF NOT EXISTS facts (entity, slot, parent, filler, score);
    CREATE INDEX IF NOT EXISTS facts_by_key ON facts (entity, slot);
""")
NEWER = """INSERT INTO revisions VALUES (?, ?, ?, ?)
    ON CONFLICT DO UPDATE SET revision = excluded.revision WHERE excluded.revision > revision"""
for line in sys.stdin.buffer:
    record_key, _, value = line.partition(b"\t")
    key = (*json.loads(record_key), "")[:3]  # The entity, the slot, and a second hop's parent entity.
    with db:
        if not value.strip():  # A tombstone: the key was erased.
            for table in "facts", "revisions":
                db.execute(f"DELETE FROM {table} WHERE entity = ? AND slot = ? AND parent = ?", key)
        elif db.execute(NEWER, (*key, (verdict := json.loads(value))["revision"])).rowcount:
            db.execute("DELETE FROM facts WHERE entity = ? AND slot = ? AND parent = ?", key)
            rows = [(*key, each["filler"], each["score"]) for each in verdict["fillers"]]
            db.executemany("INSERT INTO facts VALUES (?, ?, ?, ?, ?)", rows)
