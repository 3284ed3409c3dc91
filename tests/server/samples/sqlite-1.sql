-- A store as format 1 wrote it. Never edit this file: add one for a new format.
PRAGMA journal_mode = WAL;
PRAGMA application_id = 1381190978;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE entries (
    stream INTEGER NOT NULL,
    position INTEGER NOT NULL,
    text TEXT NOT NULL,
    PRIMARY KEY (stream, position)
) WITHOUT ROWID;
INSERT INTO "entries" VALUES(1,1,'{"event": "message", "data": "a \u00e9\n"}');
INSERT INTO "entries" VALUES(1,2,'{"event": "message", "data": "{\"b\": 1}"}');
INSERT INTO "entries" VALUES(1,3,'{"event": "named", "data": "c"}');
INSERT INTO "entries" VALUES(1,4,'{"outcome": "done"}');
INSERT INTO "entries" VALUES(2,1,'{"event": "message", "data": "a"}');
INSERT INTO "entries" VALUES(2,2,'{"event": "their_error", "data": "overloaded", "outcome": "failed"}');
INSERT INTO "entries" VALUES(3,1,'{"event": "message", "data": "a"}');
INSERT INTO "entries" VALUES(3,2,'{"outcome": "cancelled"}');
INSERT INTO "entries" VALUES(4,1,'{"event": "message", "data": "a"}');
CREATE TABLE streams (
    id INTEGER PRIMARY KEY,
    key TEXT NOT NULL UNIQUE,
    run TEXT NOT NULL,
    meta TEXT NOT NULL,
    length INTEGER NOT NULL DEFAULT 0,
    ended INTEGER NOT NULL DEFAULT 0,
    written REAL NOT NULL,
    touched REAL NOT NULL,
    expires REAL NOT NULL
);
INSERT INTO "streams" VALUES(1,'ab72306b8d5dec34d2cf7d7c49f87ff5','c4bf5dc9bda8','{"version": 1, "stage": "open", "lease": 10.0, "fingerprint": "7faabc3ba3fb6db7cac81aa5ba061a7d6bd3fd6de5b3d33c59ca5eb994691459", "headers": {"X-Request-Id": "7"}, "holder": ""}',4,1,1700000000.0,1700000000.0,32503680000.0);
INSERT INTO "streams" VALUES(2,'9cfddfdd61d390d9100869798a62c764','d44062f5e497','{"version": 1, "stage": "open", "lease": 10.0, "fingerprint": "7faabc3ba3fb6db7cac81aa5ba061a7d6bd3fd6de5b3d33c59ca5eb994691459", "headers": {}, "holder": ""}',2,1,1700000000.0,1700000000.0,32503680000.0);
INSERT INTO "streams" VALUES(3,'7aa48b687c3469c0b06e7e5a0e8a9343','81a076eccb50','{"version": 1, "stage": "open", "lease": 10.0, "fingerprint": "7faabc3ba3fb6db7cac81aa5ba061a7d6bd3fd6de5b3d33c59ca5eb994691459", "headers": {}, "holder": ""}',2,1,1700000000.0,1700000000.0,32503680000.0);
INSERT INTO "streams" VALUES(4,'81ed3e8606c0e92febf6c5c99970f855','62b2c4590f65','{"version": 1, "stage": "open", "lease": 10.0, "fingerprint": "7faabc3ba3fb6db7cac81aa5ba061a7d6bd3fd6de5b3d33c59ca5eb994691459", "headers": {}, "holder": ""}',1,0,1700000000.0,1700000000.0,32503680000.0);
CREATE TRIGGER delete_entries AFTER DELETE ON streams BEGIN
    DELETE FROM entries WHERE stream = old.id;
END;
COMMIT;
